"""Stores: graphs that live elsewhere and sample themselves.

Each kind of sampler has a method of its own, and a store implements those that it can. A method gets
only the options that the caller set, and must raise on one that it does not know.

A store with node types has `num_nodes` as a dict by type and `num_edges` as one by relation. Its methods take and
return dicts by type in place of nodes and their rows, and dicts by relation in place of edges and theirs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from gnnpipe.block import Block, Neighbors
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.hetero.names import by_type
from gnnpipe.record import Record
from gnnpipe.sampling.arguments import as_fanouts
from gnnpipe.sampling.neighbors import to_block
from gnnpipe.tensors.inputs import as_ids, check_range

Ids = Any  # an int64 tensor; on a store with node types, a dict of those
Blocks = Sequence[Block] | Sequence[HeteroBlock]


# With `*_`, a type checker accepts a store that spells out the options that it takes.
@runtime_checkable
class MultilayerStore(Protocol):
    def sample_multilayer_neighbors(self, seeds: Ids, fanouts: Any, *_: Any, **options: Any) -> Blocks:
        """What `sample_blocks` returns: every layer, in one call."""


@runtime_checkable
class LayerStore(Protocol):
    def sample_neighbors(self, seeds: Tensor, fanout: int, *_: Any, **options: Any) -> Neighbors:
        """What `sample_neighbors` returns: one layer, which gnnpipe compacts."""


@runtime_checkable
class FeatureStore(Protocol):
    def fetch_features(self, name: str, nodes: Ids) -> Any:
        """A row of the named node data for each of `nodes`, which may repeat."""


@runtime_checkable
class EdgeDataStore(Protocol):
    def fetch_edge_data(self, name: str, edge_ids: Ids) -> Any:
        """A row of the named edge data for each of `edge_ids`."""


@runtime_checkable
class MiniBatchStore(Protocol):
    def sample_with_features(
        self, seeds: Ids, fanouts: Any, x: Sequence[str] = (), y: Sequence[str] = (), *_: Any, **options: Any
    ) -> tuple[Blocks, dict[str, Any], dict[str, Any]]:
        """The blocks, the rows of each `x` for `blocks[0].src_nodes`, and those of each `y` for the seeds."""


@runtime_checkable
class LookupStore(Protocol):
    def edges_between(self, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        """Every edge `src[i] -> dst[i]`, parallel copies included: its `i` and its id, both int64.

        A store with node types also takes `relations`, a list, and returns those two for each in a dict.
        """


@runtime_checkable
class LaborStore(Protocol):
    def sample_labor_blocks(self, seeds: Ids, fanouts: Any, *_: Any, **options: Any) -> Blocks:
        """What `labor_blocks` returns."""


@runtime_checkable
class WalkStore(Protocol):
    def sample_random_walks(self, seeds: Tensor, length: int, *_: Any, **options: Any) -> Sequence[object]:
        """What `random_walks` returns."""


@runtime_checkable
class PinSageStore(Protocol):
    def sample_pinsage_blocks(self, seeds: Ids, fanouts: Any, *_: Any, **options: Any) -> Blocks:
        """What `pinsage_blocks` returns."""


@runtime_checkable
class SubgraphStore(Protocol):
    def sample_subgraph(self, seeds: Ids, hops: int | None, *_: Any, **options: Any) -> Graph | HeteroGraph:
        """What `khop_subgraph` returns, or with None for `hops`, `induced_subgraph`."""


@runtime_checkable
class SubgraphBlockStore(Protocol):
    def sample_subgraph_blocks(self, seeds: Ids, num_layers: int, *_: Any, **options: Any) -> Blocks:
        """What `subgraph_blocks` returns."""


Store = MultilayerStore | LayerStore

_SAMPLING_METHODS = (
    "sample_multilayer_neighbors",
    "sample_neighbors",
    "sample_labor_blocks",
    "sample_random_walks",
    "sample_pinsage_blocks",
    "sample_subgraph",
    "sample_subgraph_blocks",
)


def is_store(graph: object) -> bool:
    """Whether `graph` samples itself, in any way. A DGLGraph's `sample_neighbors` means something else."""
    if isinstance(graph, (Tensor, Record)):
        return False
    if any(kind.__name__ == "DGLGraph" or kind.__module__.startswith("dgl.") for kind in type(graph).__mro__):
        return False
    return any(hasattr(graph, name) for name in _SAMPLING_METHODS)


def store_method(store: object, name: str) -> Callable[..., Any]:
    """The store's method of that name. No other stands in for it, as that would sample something else."""
    method: Callable[..., Any] | None = getattr(store, name, None)
    if method is None:
        offered = ", ".join(other for other in _SAMPLING_METHODS if hasattr(store, other)) or "no sampling method"
        raise TypeError(
            f"the store, a {type(store).__name__}, has no method {name} (it has {offered}); "
            "add that method to it, or use a Graph in this process"
        )
    return method


def store_seeds(store: Any, seeds: object, name: str = "seeds") -> Ids:
    """Node ids as a store gets them: one-dimensional, int64, and in range as far as that is known here."""
    num_nodes = getattr(store, "num_nodes", None)
    if isinstance(num_nodes, Mapping):
        return {
            key: _checked(ids, f"{name}[{key!r}]", num_nodes[key])
            for key, ids in by_type(seeds, num_nodes, name).items()
        }
    return seeds if isinstance(seeds, Mapping) and num_nodes is None else _checked(seeds, name, num_nodes)


def _checked(seeds: object, name: str, num_nodes: int | None) -> Tensor:
    ids = as_ids(seeds, name, mask_of=num_nodes).long()
    if num_nodes is not None:
        check_range(ids, name, num_nodes)
    elif len(ids) and int(ids.min()) < 0:
        raise IndexError(f"{name}[{int(ids.argmin())}] is {int(ids.min())}, but ids must be at least 0")
    return ids


def ask_store(sampler: Callable[..., Any], store: Any, seeds: object, size: Any, **options: Any) -> Any:
    """Calls the store's `sample_NAME`, with those options that differ from the defaults of the sampler NAME."""
    method = store_method(store, f"sample_{sampler.__name__}")
    defaults = {name: parameter.default for name, parameter in inspect.signature(sampler).parameters.items()}
    changed = {
        name: value
        for name, value in options.items()
        if value is not None and (defaults[name] is None or value != defaults[name])
    }
    return method(store_seeds(store, seeds), size, **changed)


def as_names(names: Any, what: str) -> list[str]:
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{what} must be a list of names, not {names!r:.100}")
    return list(names)


def named_data(data: Mapping[str, Tensor], name: Any, what: str) -> Tensor:
    """The store's node or edge data that the argument `what` names."""
    if not isinstance(name, str) or name not in data:
        raise ValueError(f"{what} names {name!r:.100}, which the store does not have; choose among {list(data)}")
    return data[name]


def store_blocks(store: Any, seeds: object, fanouts: Any, **options: Any) -> list[Any]:
    """`sample_blocks` for a store: one call if it can make all layers, else one per layer."""
    seeds = store_seeds(store, seeds)
    if not (is_typed := isinstance(seeds, Mapping)):
        fanouts = as_fanouts(fanouts, bool(options.get("replace")))
    # One layer's result has no place for node types, or for the time that each found node inherits.
    needs_one_call = is_typed or "seed_time" in options
    if needs_one_call or hasattr(store, "sample_multilayer_neighbors") or not hasattr(store, "sample_neighbors"):
        blocks = store_method(store, "sample_multilayer_neighbors")(seeds, fanouts, **options)
        if not isinstance(blocks, (list, tuple)) or not (is_typed or _are_blocks(blocks, len(fanouts), len(seeds))):
            raise TypeError(
                f"{type(store).__name__}.sample_multilayer_neighbors must return a list of {len(fanouts)} blocks, "
                f"the last for the seeds, not {blocks!r:.200}; gnnpipe.distributed.check_store tests a store"
            )
        return list(blocks)
    return layer_by_layer(
        lambda ids, fanout: to_block(store.sample_neighbors(ids, fanout, **options), ids), seeds, fanouts
    )


def layer_by_layer(sample_layer: Callable[[Tensor, int], Block], seeds: Tensor, fanouts: Sequence[int]) -> list[Block]:
    """For stores that make one layer at a time."""
    blocks: list[Block] = []
    for fanout in reversed(fanouts):
        blocks.insert(0, sample_layer(blocks[0].src_nodes if blocks else seeds, fanout))
    return blocks


def list_edges(store: Any, nodes: Tensor) -> Block:
    """Every edge into `nodes`. The one-layer method comes first here, as it brings no edge data along."""
    if hasattr(store, "sample_neighbors"):
        return to_block(store.sample_neighbors(nodes, -1), nodes)
    block: Block = store_blocks(store, nodes, [-1])[0]
    return block


def _are_blocks(blocks: Sequence[Any], num_layers: int, num_seeds: int) -> bool:
    return len(blocks) == num_layers and all(isinstance(b, Block) for b in blocks) and blocks[-1].num_dst == num_seeds
