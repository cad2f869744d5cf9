"""The checks that all samplers share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency, check_square
from gnnpipe.tensors.cache import Kept
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_ids, as_int, as_tensor, check_range
from gnnpipe.topology import Topology

# With replacement the fanout alone sets a row's size, so a slip such as sys.maxsize must not get through.
MAX_FANOUT_WITH_REPLACEMENT = 2**20


def as_fanout(fanout: Any, name: str = "fanout", replace: bool = False) -> int:
    """A count, or -1 for every edge."""
    count = as_int(fanout, name, -1)
    if replace and count > MAX_FANOUT_WITH_REPLACEMENT:
        raise ValueError(
            f"{name} is {count}, past the limit of {MAX_FANOUT_WITH_REPLACEMENT} with replacement; -1 takes every edge"
        )
    return count if count < 2**62 else -1


def per_layer(fanouts: Any) -> list[Any]:
    """The items of `fanouts`, unchecked."""
    if type(fanouts) is not list:
        is_ordered = isinstance(fanouts, Iterable) and not isinstance(fanouts, (str, Mapping, set, frozenset))
        if not is_ordered or getattr(fanouts, "ndim", 1) == 0:
            raise TypeError(f"fanouts must be a list with an integer per layer, such as [10, 5], not {fanouts!r:.99}")
    layers = list(fanouts)
    if not layers:
        raise ValueError("fanouts is empty; it needs an integer per layer, such as [10, 5]")
    return layers


def as_fanouts(fanouts: Any, replace: bool = False) -> list[int]:
    return [as_fanout(fanout, f"fanouts[{layer}]", replace) for layer, fanout in enumerate(per_layer(fanouts))]


def check_flag(value: Any, name: str) -> bool:
    if getattr(value, "ndim", 0) > 0 or value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_generator(generator: Any, device: torch.device) -> None:
    if generator is None:
        return
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, not {generator!r}; try torch.Generator().manual_seed(0)")
    if generator.device.type != device.type:
        raise ValueError(
            f"generator is on {generator.device}, but the graph is on {device}; use torch.Generator('{device}')"
        )


def as_prob(prob: ArrayLike | None, topology: Topology) -> Tensor | None:
    """A number per edge id. The kernels check the values that they read."""
    if prob is None:
        return None
    device = topology.indices.device
    values = as_edge_values(as_tensor(prob, "prob", device, exact=True), "prob", topology.num_edges, device)
    if values.is_complex():
        raise TypeError(f"prob must be real, not {values.dtype}")
    return values.detach()


def as_draw(
    topology: Topology, seeds: ArrayLike, prob: ArrayLike | None, generator: Any
) -> tuple[Tensor, Tensor | None]:
    """`seeds` and `prob`, checked along with `generator` against the topology that is drawn from."""
    device = topology.indices.device
    check_generator(generator, device)
    return as_ids(seeds, "seeds", device, mask_of=topology.num_dst), as_prob(prob, topology)


def excluded_positions(exclude: ArrayLike | None, topology: Topology) -> Tensor | None:
    """Where the edges that `exclude` names, by id or by mask, are stored."""
    if exclude is None:
        return None
    edge_ids = as_ids(exclude, "exclude", topology.indices.device, mask_of=topology.num_edges)
    check_range(edge_ids, "exclude", topology.num_edges, "edges")
    return topology.positions_of(edge_ids) if len(edge_ids) else None


def oriented(graph: Any, edge_dir: str) -> tuple[Adjacency, Topology]:
    """The graph, and the topology whose rows hold the edges to sample from."""
    adjacency = as_adjacency(graph, "the graph")
    check_square(adjacency.topology, "the graph")
    if edge_dir == "in":
        return adjacency, adjacency.topology
    if edge_dir != "out":
        raise ValueError(f"edge_dir must be 'in' or 'out', not {edge_dir!r}")
    return adjacency, whole_topology(graph).reversed


_validated: Kept[Topology] = Kept(1)


def whole_topology(graph: Any) -> Topology:
    """A validated topology with sorted rows. That of a bare tensor is kept, with its indexes, while it lives."""
    if isinstance(graph, Adjacency):
        return graph.topology
    given = as_adjacency(graph, "the graph").topology
    arrays = given.indptr, given.indices
    # Detached arrays do not keep the sparse tensor alive.
    return _validated.get(graph, arrays, arrays, lambda: given.moved(Tensor.detach).validated("the graph"))


@contextmanager
def explaining(topology: Topology, seeds: Tensor, prob: Tensor | None = None) -> Iterator[None]:
    """Kernels only notice bad input. When one fails, this looks at everything to name the cause."""
    try:
        yield
    except (torch.jit.Error, RuntimeError, ValueError, IndexError):
        try:
            check_range(seeds, "seeds", topology.num_dst)
            topology.validated("the graph")
            if prob is not None:
                check_prob(prob)
        except (ValueError, IndexError) as cause:
            raise cause from None
        raise


def check_prob(prob: Tensor) -> None:
    bad = (~prob.isfinite() | (prob < 0)).nonzero()
    if len(bad):
        edge = int(bad[0])
        raise ValueError(f"prob[{edge}] is {prob[edge].item()}, but weights must be finite and not negative")
