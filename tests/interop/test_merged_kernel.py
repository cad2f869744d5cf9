"""The kernel under the replacement loaders, which needs no PyG."""

import pytest
import torch

from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.sample.merged import group_edges, sample_merged
from tests.interop.inputs import NUM_NODES, typed_edges

KINDS, COUNTS = list(NUM_NODES), list(NUM_NODES.values())


def relations_and_seeds(device):
    relations = []
    for (src, _, dst), pairs in typed_edges().items():
        rows = group_edges(*pairs.to(device), NUM_NODES[src], NUM_NODES[dst])
        relations.append((KINDS.index(src), KINDS.index(dst), *rows, None, None))
    return relations, [[torch.randint(count, (size,)).to(device) for count in COUNTS] for size in (2, 0, 1, 3)]


@pytest.mark.parametrize("disjoint", [False, True])
def test_the_compiled_and_the_plain_kernel_agree(device, disjoint):
    relations, seeds = relations_and_seeds(device)
    arguments = relations, [[2, 1, -1]] * 2, COUNTS, seeds, False, disjoint, False, None
    kernels = sample_merged, compiled(sample_merged)
    torch.testing.assert_close(*(kernel(*arguments, torch.Generator(device).manual_seed(0)) for kernel in kernels))


@pytest.mark.parametrize("disjoint", [False, True])
def test_batches_sampled_together_are_those_sampled_alone(device, disjoint):
    relations, seeds = relations_and_seeds(device)

    def sample(batches):
        nodes, edges = sample_merged(relations, [[-1] * 3] * 3, COUNTS, batches, False, disjoint, False, None, None)
        for b in range(len(batches)):
            names = [
                list(zip(ids.tolist(), (seed if disjoint else ids).tolist(), strict=True))
                for ids, seed, _ in (parts[b] for parts in nodes)
            ]
            found = [(sorted(names[kind]), parts[b][2]) for kind, parts in enumerate(nodes)]
            for (src, dst, *_), parts in zip(relations, edges, strict=True):
                edge_index, ids, per_hop = parts[b]
                listed = zip(ids.tolist(), *edge_index.tolist(), strict=True)
                found.append((sorted((i, names[src][u], names[dst][v]) for i, u, v in listed), per_hop))
            yield found

    assert list(sample(seeds)) == [next(sample([batch])) for batch in seeds]
