"""The two halves of a layer, with a plain list of edges between them."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import counting, ids_at, narrowest, pointers, row_of_entries
from gnnpipe.kernels.sample.layers import Rules, join_runs, plan_runs, seed_frontier, take_run
from gnnpipe.kernels.sample.view import View


def find_neighbors(
    view: View, seeds: Tensor, rules: Rules, generator: Generator | None
) -> tuple[Tensor, Tensor, Tensor]:
    """One layer, not compacted: each edge's source, the place of its destination in `seeds`, and its id."""
    runs = plan_runs(view, seed_frontier(view, seeds, [seeds.size(0)]), rules, generator)[1]
    indptr, positions, found, _ = join_runs([take_run(view, run, rules[0][0], generator) for run in runs], None)
    return found.long(), row_of_entries(indptr, found.size(0)), ids_at(view.edge_ids, positions)


def compact_edges(
    src: Tensor, row: Tensor, seeds: Tensor, num_ids: int, table: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Edges `src -> seeds[row]` as rows: pointers, columns, source ids, and each entry's place in `src`."""
    order = counting(src.size(0), src.device)
    if bool((row[1:] < row[:-1]).any()):
        order = row.argsort(stable=True)
        src = src.index_select(0, order)
    src_ids, columns = number_nodes(src, seeds, num_ids, table)
    columns = narrowest(columns, max(src.size(0), src_ids.size(0)))
    return pointers(torch.bincount(row, minlength=seeds.size(0))).to(columns.dtype), columns, src_ids, order
