"""The nodes that one end of a negative is drawn from."""

import math

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import pointers


class NodePool:
    """The nodes of one type that have a weight above zero, from the earliest on. A *rank* is a place in that order."""

    def __init__(
        self, count: int, time: Tensor | None = None, weight: Tensor | None = None, name: str = "weight"
    ) -> None:
        self._given = time, weight
        self._copies = [None if part is None else part.detach().clone() for part in self._given]
        self.count = self._num_nodes = count
        self.nodes: Tensor | None = None  # [count] by rank; None where a rank is its node
        self.times: Tensor | None = None  # [count] by rank
        self.weights: Tensor | None = None  # [count] float64 by rank
        if time is not None:
            self.times, self.nodes = (time.double() if time.is_floating_point() else time.long()).sort(stable=True)
        if weight is not None:
            weights = weight.detach().double()
            if weights.shape != (count,) or not (0 < weights.sum() < math.inf and weights.min() >= 0):
                raise ValueError(f"{name} must be {count} finite numbers, none negative and not all zero")
            weights = weights if self.nodes is None else weights[self.nodes]
            kept = weights.nonzero().view(-1)
            self.count, self.weights, self._running = len(kept), weights[kept], pointers(weights[kept])
            self.nodes = kept if self.nodes is None else self.nodes[kept]
            self.times = None if self.times is None else self.times[kept]

    def refreshed(self, time: Tensor | None, weight: Tensor | None, name: str = "weight") -> "NodePool":
        """This pool if the values are those that it was built from, or else a new one."""
        for old, new in zip(self._copies, (time, weight), strict=True):
            if not (old is new if old is None or new is None else old.dtype == new.dtype and old.equal(new)):
                return NodePool(self._num_nodes, time, weight, name)
        self._given = time, weight
        return self

    def rule_out_changed(self, allowed: Tensor, nodes: Tensor, time: Tensor | None, ties: bool) -> None:
        """Clears the mask for the drawn nodes that, as the user's tensors are now, are too late or have no weight."""
        times, weights = self._given
        if times is not None and time is not None:
            allowed &= (torch.le if ties else torch.lt)(times.index_select(0, nodes).to(time.dtype), time)
        if weights is not None:
            allowed &= weights.index_select(0, nodes) > 0

    def reach(self, like: Tensor, time: Tensor | None, ties: bool) -> Tensor:
        """int64, shaped as `like`: how many nodes are before each time, or with `ties` not after it."""
        if self.times is None or time is None:
            return torch.full_like(like, self.count, dtype=torch.int64)
        return torch.searchsorted(self.times, time.contiguous(), right=ties)

    def at(self, ranks: Tensor) -> Tensor:
        return ranks if self.nodes is None else self.nodes[ranks]

    def draw(self, uniform: Tensor, reach: Tensor) -> Tensor:
        """A node for each float64 in [0, 1), by weight among the first `reach`; the earliest where that is 0."""
        if self.weights is None:
            return self.at((uniform * reach).long())
        ranks = torch.searchsorted(self._running[1:], uniform * self._running[reach], right=True)
        return self.at(ranks.minimum(reach - 1).clamp_min_(0))
