"""GraphSAINT (Zeng et al., ICLR 2020): the nodes of a random subgraph, and weights that undo the bias of the draw."""

import torch
from torch import Generator, Tensor

from gnnpipe.graph import Graph
from gnnpipe.sampling.walks import random_walks

_EDGES_AT_ONCE = 2**17


class Saint:
    """`size` independent walks of `length` steps. One of length 1 draws an edge, and one of length 0 a node.

    A node is counted once for each step at which any walk is there, and an edge once for each pair of equal or
    consecutive steps at which its two ends are. The means of those counts have a closed form, as the chance that
    some walk comes by at all does not. So no trial samples are needed, and a count over its mean has mean 1 exactly.
    """

    def __init__(self, graph: Graph, size: int, length: int) -> None:
        self.graph, self.size, self.length = graph, size, length
        (src, dst), degree = graph.topology.edge_index(), graph.topology.indptr.diff().double()
        self._running = None
        start = torch.ones_like(degree)
        if length == 0:  # a node that sends no message needs a chance too, for its own loss
            start = src.bincount(minlength=graph.num_nodes).clamp_min_(1).double()
            self._running = (start.long().cumsum(0) / start.sum())[:-1]
        chances = [start / start.sum()]  # of one walk to be at each node, step by step
        for _ in range(length):
            chances.append((chances[-1] * (degree == 0)).index_add_(0, src, (chances[-1] / degree)[dst]))
        self._chances, self._degree = torch.stack(chances, 1), degree.clamp_min(1)
        self._hits = self._by_any(self._chances)
        self._node_mean = self._hits.sum(1).float()
        pieces = zip(src.split(_EDGES_AT_ONCE), dst.split(_EDGES_AT_ONCE), strict=True)
        self._edge_mean = torch.cat([self._mean_count(*piece).float() for piece in pieces])
        steps = torch.arange(length + 1, device=graph.device)
        self._are_near = ((steps - steps.unsqueeze(1)).abs() <= 1).float()

    def _by_any(self, chance: Tensor) -> Tensor:
        """From the chance that one walk does a thing, that any does."""
        return chance.clamp_max(1).neg_().log1p_().mul_(self.size).expm1_().neg_()

    def _mean_count(self, src: Tensor, dst: Tensor) -> Tensor:
        def both(at_src: slice, at_dst: slice, by_one_walk: Tensor | float) -> Tensor:
            either = self._by_any(of_src[:, at_src] + of_dst[:, at_dst] - by_one_walk)
            return (src_hits[:, at_src] + dst_hits[:, at_dst] - either).sum(1)

        of_src, of_dst, src_hits, dst_hits = self._chances[src], self._chances[dst], self._hits[src], self._hits[dst]
        every, earlier, later = slice(None), slice(None, -1), slice(1, None)
        mean = both(every, every, 0.0)
        if self.length > 0:
            count = self.graph.topology.count_edges
            mean += both(later, earlier, of_dst[:, earlier] * (count(src, dst) / self._degree[dst]).unsqueeze(1))
            mean += both(earlier, later, of_src[:, earlier] * (count(dst, src) / self._degree[src]).unsqueeze(1))
        return mean

    def draw(self, generator: Generator) -> Tensor:
        """[size, length + 1] the nodes of each walk."""
        device = self.graph.device
        if self._running is not None:
            luck = torch.rand(self.size, 1, generator=generator, dtype=torch.float64, device=device)
            return torch.searchsorted(self._running, luck, right=True)
        starts = torch.randint(self.graph.num_nodes, (self.size,), generator=generator, device=device)
        return random_walks(self.graph, starts, self.length, generator=generator).nodes

    def norms(self, walks: Tensor, nodes: Tensor, edge_index: Tensor, edge_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The weight of each node's loss and of each edge's message. `walks` and `edge_index` index `nodes`."""
        (src, dst), dtype = edge_index, torch.get_default_dtype()
        is_at = self._are_near.new_zeros(self.length + 1, len(nodes)).scatter_(1, walks.t(), 1.0)
        of_node = is_at.sum(0).div_(self._node_mean.index_select(0, nodes))
        count = is_at.index_select(1, src).mul_((self._are_near @ is_at).index_select(1, dst)).sum(0)
        of_edge = count.div_(self._edge_mean.index_select(0, edge_ids).mul_(of_node.index_select(0, dst)))
        return of_node.div_(self.graph.num_nodes).to(dtype), of_edge.masked_fill_(src == dst, 1).to(dtype)
