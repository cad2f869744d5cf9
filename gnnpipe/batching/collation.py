"""The `collate_fn` that lets a stock `DataLoader` batch graphs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, overload

from torch.utils.data import default_collate

from gnnpipe.batching.graphs import Batch, batch
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBatch, HeteroGraph
from gnnpipe.pack import Pack
from gnnpipe.record import Record
from gnnpipe.sparse import is_sparse


@overload
def collate(samples: Batch | Sequence[Graph], ragged: Collection[str] = ...) -> Batch: ...
@overload
def collate(samples: HeteroBatch | Sequence[HeteroGraph], ragged: Collection[str] = ...) -> HeteroBatch: ...
@overload
def collate(samples: Sequence[object], ragged: Collection[str] = ...) -> Any: ...
def collate(samples: Sequence[Any] | Pack[Any], ragged: Collection[str] = ()) -> Any:
    """Batches graphs and sparse tensors wherever they are in tuples, lists and dicts; the rest goes as torch's does.

    Blocks cannot be merged, and come back as a list. `ragged` is that of `batch`.

    >>> g = Graph.from_edges([0], [1])
    >>> collate([(g, 1), (g, 0)])
    (Batch(num_graphs=2, num_nodes=4, num_edges=2), tensor([1, 0]))
    """
    if isinstance(samples, Pack):
        return samples
    if len(samples) == 0:
        raise ValueError("samples is empty, but a batch needs at least one sample")
    first = samples[0]
    if isinstance(first, (Graph, HeteroGraph)) or is_sparse(first):
        return batch(samples, ragged)
    if isinstance(first, Record):
        return list(samples)
    if isinstance(first, Mapping):
        _check_alike(samples)
        return {key: collate([sample[key] for sample in samples], ragged) for key in first}
    if isinstance(first, (tuple, list)):
        _check_alike(samples)
        columns = [collate(column, ragged) for column in zip(*samples, strict=True)]
        if hasattr(first, "_fields"):
            return type(first)(*columns)
        return tuple(columns) if isinstance(first, tuple) else columns
    try:
        return default_collate(list(samples))
    except RuntimeError as error:
        raise ValueError(
            f"samples cannot be stacked: {error}; put data with a row per node or edge in a Graph's ndata or edata"
        ) from None


def _check_alike(samples: Sequence[Any]) -> None:
    expected = _outline(samples[0])
    for i, sample in enumerate(samples):
        if _outline(sample) != expected:
            raise ValueError(
                f"samples[{i}] is {_describe(sample)}, but samples[0] is {_describe(samples[0])}; "
                "give all samples the same structure"
            )


def _outline(sample: object) -> Any:
    if isinstance(sample, (tuple, list)):
        return len(sample)
    return sample.keys() if isinstance(sample, Mapping) else None


def _describe(sample: object) -> str:
    kind = f"a {type(sample).__name__}"
    if isinstance(sample, (tuple, list)):
        return f"{kind} of {len(sample)}"
    return f"{kind} with the keys {list(sample)}" if isinstance(sample, Mapping) else kind
