"""LABOR-0: each row takes the neighbours with the lowest random keys, and all rows see the same key for a node."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import list_banned, overwrite_banned
from gnnpipe.kernels.pick.rules import Rule, pick_by_rule
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.lowest import find_lowest
from gnnpipe.kernels.rows.ragged import bit_length, concatenate_ranges, narrowest, value_range
from gnnpipe.kernels.rows.tiles import group_rows, tile_widths
from gnnpipe.kernels.rows.windows import window_masks, windows_at
from gnnpipe.kernels.sample.view import View


def pick_labor(
    salts: Tensor,
    view: View,
    rows: Tensor,
    start: Tensor,
    degree: Tensor,
    rule: Rule,
    generator: Generator | None,
) -> Pick:
    """Starts from any pick of the right size, and chooses again in the rows that have edges to spare.

    The three odd int32 `salts` decide the keys, so all runs of a layer get the same.
    """
    exclusion, fanout, highest = view.exclusion, rule.fanout, value_range(degree)[1]
    if fanout <= 0 or fanout >= highest:
        return pick_by_rule(rows, start, degree, rule, exclusion, generator)
    spare = degree - fanout
    banned = list_banned(exclusion, rows, start, degree)
    if exclusion is None:
        indptr, positions = concatenate_ranges(start, degree.clamp_max(fanout))
    else:
        indptr, positions = pick_by_rule(rows, start, degree, rule, exclusion, generator)
        spare.index_add_(0, banned[0], torch.full_like(banned[0], -1, dtype=spare.dtype))
    to_read = spare.clamp_(0, 1).mul_(degree)
    overhead = 49152 + rows.size(0) // 4  # one more tile takes as long as this many entries
    widths = [highest] if highest * rows.size(0) <= overhead else tile_widths(to_read, highest, overhead)
    slots = torch.arange(fanout, device=rows.device)
    for group, longest in zip(group_rows(to_read, widths), widths):
        width = round_width(longest)
        for run in group.split(max(524288 // width, 1)):
            if run.size(0) == 0:
                continue
            first = start.index_select(0, run)
            nodes = narrowest(windows_at(view.indices, first, width), view.num_nodes)
            keys = node_keys(nodes, degree.index_select(0, run), salts)
            overwrite_banned(keys, run, banned, 2147483647)
            chosen = find_lowest(keys, fanout).to(first.dtype).add_(first.unsqueeze(1))
            entries = indptr.index_select(0, run).unsqueeze(1) + slots
            positions.scatter_(0, entries.view(-1), chosen.reshape(-1))
    return indptr, positions


def round_width(width: int) -> int:
    """Up to where a line fills torch's vectors, and splits into many equal groups."""
    unit = 1 if width <= 48 else max(32, 1 << max(bit_length(width) - 5, 0))
    return -(-width // unit) * unit


def node_keys(nodes: Tensor, degree: Tensor, salts: Tensor) -> Tensor:
    """[m, width] int32, overwriting `nodes`: a random key for each line's first `degree` nodes, then the top int32."""
    width = nodes.size(1)
    # Only the last columns can hold padding. Their floor is the top int32 there, and else the bottom one.
    full = 0 if width <= 64 else min(int(degree.min()), width - 1) // 32 * 32
    floor = window_masks(degree - full, width - full, -2147483648, 2147483647, salts)
    gap = torch.empty_like(nodes)
    torch.sub(nodes.view(-1)[1:], nodes.view(-1)[:-1], out=gap.view(-1)[1:])
    gap.select(1, 0).fill_(1)
    least_gap = int(pad_lines(gap, floor).min())
    keys = nodes.int()
    if least_gap <= 0:
        # Parallel edges with one key would win or lose together, which is a biased draw. So all but one of
        # them get a key of their own. A bare tensor's rows may be unsorted, which hides them.
        repeats = gap == 0 if least_gap == 0 else find_repeated_nodes(nodes)
        own = torch.arange(width, dtype=keys.dtype, device=keys.device).mul_(salts[0])
        keys.addcmul_(repeats.int(), scramble(own, torch.empty_like(own), salts))
    return pad_lines(scramble(keys, gap.int(), salts), floor)


def pad_lines(lines: Tensor, floor: Tensor) -> Tensor:
    last_columns = lines.narrow(1, lines.size(1) - floor.size(1), floor.size(1))
    torch.maximum(last_columns, floor, out=last_columns)
    return lines


def find_repeated_nodes(nodes: Tensor) -> Tensor:
    """[m, width]: whether each entry also stands earlier in its line."""
    ordered, order = nodes.sort(stable=True, dim=1)
    return torch.zeros_like(nodes, dtype=torch.bool).scatter_(1, order[:, 1:], ordered[:, 1:] == ordered[:, :-1])


def scramble(values: Tensor, scratch: Tensor, salts: Tensor) -> Tensor:
    """Hashes int32 `values` in place, to a magnitude of at most 2**30. The three odd `salts` choose the hash."""
    torch.add(salts[0], values, alpha=int(salts[1]), out=values)
    values.bitwise_xor_(torch.bitwise_right_shift(values, 16, out=scratch)).mul_(int(salts[2]))
    # Without a second round, ids that differ only in their high bits get related keys.
    values.bitwise_xor_(torch.bitwise_right_shift(values, 15, out=scratch)).mul_(int(salts[1]))
    return values.bitwise_right_shift_(1)
