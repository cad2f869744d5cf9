"""How large a reply would be, known before it is made."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Generator, Tensor

from gnnpipe.columns import Column, Rows
from gnnpipe.distributed.flight.limits import Limits
from gnnpipe.distributed.wire import Message
from gnnpipe.kernels.rows.ragged import row_slices
from gnnpipe.loading.adapter import Adapter
from gnnpipe.sampling.arguments import as_fanout
from gnnpipe.tensors.bytes import row_bytes

Tables = Mapping[Any, Mapping[str, Tensor]]  # by node type or relation, then by name


def bytes_of_rows(tables: Tables, ids: Mapping[Any, Tensor]) -> int:
    return sum(_bytes(table, part) for key, part in ids.items() for table in tables[key].values())


def _bytes(table: Column, ids: Tensor | None = None) -> int:
    """Of the rows `ids`, or of an average row."""
    if isinstance(table, Rows):
        ptr, entry = table.ptr, table.values.element_size()
    elif table.is_sparse_csr:
        ptr, entry = table.crow_indices(), table.dtype.itemsize + 8
    else:
        return row_bytes(table) * (1 if ids is None else len(ids))
    return entry * (int(ptr[-1]) // len(ptr) if ids is None else int(row_slices(ptr, ids)[1].sum()))


class EdgeEstimate:
    """Of the edges that one request samples, as if `prob`, `exclude` and times removed none."""

    def __init__(self, graph: Adapter, limits: Limits, edata: Tables, options: Message) -> None:
        self.graph, self.limits, self.options, self.relations = graph, limits, options, graph.relations()
        self.edge_bytes = 0  # in the relation whose edges take most
        for key, edges in self.relations.items():
            columns = [column for column in (edges.edge_weight, *edata.get(key, {}).values()) if column is not None]
            self.edge_bytes = max(self.edge_bytes, (8 if edges.num_edges < 2**31 else 12) + sum(map(_bytes, columns)))

    def bytes_of(self, blocks: Sequence[Any]) -> int:
        return self.edge_bytes * sum(sum(self.graph.inward(block.num_edges).values()) for block in blocks)

    def check_layers(
        self, sample: Callable[..., Any], seeds: Mapping[Any, Tensor], fanouts: list[Any], counted: list[Any]
    ) -> None:
        """Refuses a sample that is too large, before the layer that makes it so is drawn."""
        nodes, most_edges = sum(map(len, seeds.values())), 0
        copies = nodes if "seed_time" in self.options else 1
        most_nodes = nodes + copies * sum(count or 0 for count in self.graph.num_nodes.values())
        for fanout in reversed(counted):
            each = self._fanouts(fanout).items()
            edges = nodes * sum(count if count >= 0 else self.relations[key].num_edges for key, count in each)
            nodes, most_edges = min(nodes + edges, most_nodes), most_edges + edges
        if most_edges * self.edge_bytes <= self.limits.max_reply_bytes:
            return
        # Most samples are far below their worst case. Rehearse this one, a layer deeper each time.
        for layer in reversed(range(len(fanouts))):
            outer, twin = fanouts[layer + 1 :], Generator().manual_seed(self.options["generator"].initial_seed())
            blocks = sample(outer, generator=twin) if outer else []
            edges = self.count_edges(self.graph.inward(blocks[0].src_nodes) if blocks else seeds, counted[layer])
            self.limits.check_reply(edges * self.edge_bytes + self.bytes_of(blocks))

    def count_edges(self, nodes: Mapping[Any, Tensor], fanout: object) -> int:
        """The most that one layer can draw for `nodes`."""
        total, is_out, repeats = 0, self.options.get("edge_dir") == "out", self.options.get("replace")
        for relation, count in self._fanouts(fanout).items():
            topology, rows = self.relations[relation].topology, nodes.get(relation and relation[0 if is_out else 2])
            if rows is not None:
                degree = row_slices((topology.reversed if is_out else topology).indptr, rows)[1].long()
                if count >= 0:
                    degree = degree.sign() * min(count, 2**31) if repeats else degree.clamp_max(count)
                total += int(degree.sum())
        return total

    def _fanouts(self, fanout: object) -> dict[Any, int]:
        if isinstance(fanout, Mapping):
            return {key: as_fanout(count) for key, count in self.graph.by_relation(fanout, "fanouts").items()}
        return dict.fromkeys(self.relations, as_fanout(fanout))
