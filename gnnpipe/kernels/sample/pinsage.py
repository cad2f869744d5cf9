"""PinSAGE: a node's neighbours are the nodes that short walks from it visit most."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.pick.exclusion import make_exclusion
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.ragged import bit_length, check_ids, counting, pointers
from gnnpipe.kernels.rows.sorting import sort_columns
from gnnpipe.kernels.rows.tiles import slot_numbers
from gnnpipe.kernels.sample.compact import compact
from gnnpipe.kernels.sample.walks import trace_walks


def pinsage_layers(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: Tensor,
    fanouts: list[int],
    num_walks: int,
    length: int,
    stride: int,
    stop_prob: float,
    prob: Tensor | None,
    excluded_positions: Tensor | None,
    table: Tensor | None,
    generator: Generator | None,
) -> list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor]]:
    """For each model layer: pointers, indices, source nodes, destination nodes (all int64) and visit counts."""
    num_nodes = indptr.size(0) - 1
    check_ids(seeds, num_nodes, "seeds")
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    layers: list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor]] = []
    dst_nodes = seeds.to(torch.int64, copy=True)
    run_size = max(min(262144 // (num_walks * length), 16384), 1)
    for layer in range(len(fanouts) - 1, -1, -1):
        fanout = num_walks * length if fanouts[layer] < 0 else min(fanouts[layer], num_walks * length)
        sizes, nodes, counts = [dst_nodes[:0]], [indices[:0]], [indices[:0]]
        for begin in range(0, dst_nodes.size(0), run_size):
            walkers = dst_nodes[begin : begin + run_size].repeat(num_walks)
            trace, moved = trace_walks(
                indptr, indices, edge_ids, walkers, length * stride, 0.0, prob, exclusion, generator
            )
            visits = list_visits(trace, moved, stride, stop_prob, generator).view(length * num_walks, -1)
            size, node, count = most_visited(visits, fanout, generator)
            sizes.append(size)
            nodes.append(node)
            counts.append(count)
        found = torch.cat(nodes)
        pick = Pick(pointers(torch.cat(sizes)), counting(found.size(0), found.device), fanout, None)
        columns, src_nodes, order = compact(pick, found.size(0), found, dst_nodes, num_nodes, table)
        layers.insert(0, (pick.indptr, columns, src_nodes, dst_nodes, torch.cat(counts).index_select(0, order)))
        dst_nodes = src_nodes
    return layers


def list_visits(trace: Tensor, moved: Tensor, stride: int, stop_prob: float, generator: Generator | None) -> Tensor:
    """[visits, m]: every `stride`-th node of each walk, plus one; 0 once the walk has stopped or is stuck."""
    visits = trace[stride::stride] + 1
    visits.mul_(moved[stride - 1 :: stride])
    if stop_prob > 0 and visits.size(0) > 1:
        # One number settles a walk's length: it is below the chance to get as far as each visit that is made.
        luck = torch.rand([visits.size(1)], generator=generator, dtype=torch.float64, device=visits.device)
        chance = torch.pow(1 - stop_prob, slot_numbers(visits.size(0), luck)[1:])
        visits[1:].mul_((chance - luck).ceil_().to(visits.dtype))
    return visits


def most_visited(visits: Tensor, fanout: int, generator: Generator | None) -> tuple[Tensor, Tensor, Tensor]:
    """From a column of visits per row: how many nodes each row keeps, then those nodes and their counts."""
    width, m = visits.size(0), visits.size(1)
    sort_columns(visits)
    count = run_lengths(visits).mul_(visits.sign())
    # The fraction breaks ties, so that no id is favoured.
    score = uniforms(width, m, visits.device, generator).mul_(0.5).add_(count)
    slots = score.t().topk(fanout, 1, True, False)[1]  # [m, fanout]
    count = count.t().gather(1, slots)
    kept = count.view(-1).nonzero().view(-1)
    nodes = visits.t().gather(1, slots).view(-1).index_select(0, kept).sub_(1)
    return count.sign().sum(1), nodes, count.view(-1).index_select(0, kept)


def run_lengths(values: Tensor) -> Tensor:
    """For sorted columns: at the last of each run of equal values, its length; elsewhere 0."""
    width = values.size(0)
    is_last = torch.ones_like(values)
    torch.ne(values[:-1], values[1:], out=is_last[:-1])
    end = is_last * (slot_numbers(width, values) + 1)
    latest_end = torch.constant_pad_nd(end, [0, 0, 1, -1])
    for bit in range(bit_length(width - 1)):  # a running maximum, by doubling
        reach = 1 << bit
        latest_end[reach:] = torch.maximum(latest_end[reach:], latest_end[:-reach])
    return end.sub_(latest_end).mul_(is_last)
