"""From a pick to a block: local ids with the destinations first, and sorted rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import value_range
from gnnpipe.kernels.rows.sorting import sort_rows
from gnnpipe.kernels.rows.tiles import make_tilings


def compact(
    pick: Pick, num_positions: int, found: Tensor, known: Tensor, num_ids: int, table: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The block's indices [total], its source ids, and the pick's positions in the order of the indices.

    `found` [total] holds the id that each picked position leads to; the source ids start with `known`.
    Ids are any numbers below `num_ids`: nodes, or pairs such as (seed, node) packed into one number.
    All three results are int64. `table` is scratch for `number_nodes`.
    """
    src_ids, labels = number_nodes(found, known, num_ids, table)
    tilings = pick.tilings
    if tilings is None:
        count = pick.indptr.diff()
        shortest, longest = value_range(count)
        tilings = make_tilings(count, pick.indptr, shortest, longest)
    if len(tilings) == 1:
        indices, positions = sort_rows(tilings[0], labels, src_ids.size(0), pick.positions, num_positions, pick.span)
        return indices.long(), src_ids, positions.long()
    indices = torch.empty_like(labels, dtype=torch.int64)
    positions = torch.empty_like(indices)
    for tiling in tilings:
        begin, end = tiling.first_entry, tiling.first_entry + tiling.num_entries
        indices[begin:end], positions[begin:end] = sort_rows(
            tiling, labels[begin:end], src_ids.size(0), pick.positions[begin:end], num_positions, pick.span
        )
    return indices, src_ids, positions
