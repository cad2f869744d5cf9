"""Layer-wise inference."""

import errno
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gnnpipe import aggregate, infer_layerwise
from tests.loading.common import BOUGHT, BUYS, Store, random_graph, shop


@pytest.mark.parametrize("max_edges", [8, 40, 10**6])
def test_layerwise_inference_equals_the_whole_graph(max_edges, device):
    graph, linear = random_graph(device=device), torch.nn.Linear(2, 2).to(device)

    def layer(block, h):
        assert block is graph or block.num_edges <= max_edges or block.num_dst == 1
        return linear(aggregate(block, h, "mean")) + h[: block.topology.num_dst]

    result = infer_layerwise(graph, [layer, layer], "x", max_edges=max_edges)
    assert not result.requires_grad
    torch.testing.assert_close(result, layer(graph, layer(graph, graph.ndata["x"])))


def test_layerwise_inference_on_disk_and_by_type(tmp_path):
    graph = shop()

    def layer(block, h):
        return {"item": aggregate(block[BUYS], h["user"]), "user": aggregate(block[BOUGHT], h["item"])}

    expected = layer(graph, layer(graph, {kind: data["x"] for kind, data in graph.ndata.items()}))
    torch.testing.assert_close(infer_layerwise(graph, [layer, layer], "x", max_edges=12, folder=tmp_path), expected)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"layers\[0\] must return a row"):
        infer_layerwise(random_graph(), [lambda block, h: h], "x", max_edges=30)


def test_a_full_disk_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=479))
    with pytest.raises(OSError, match="needs 480 bytes") as caught:
        infer_layerwise(random_graph(), [aggregate], "x", folder=tmp_path)
    assert caught.value.errno == errno.ENOSPC


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="room cannot be claimed here")
def test_room_on_disk_is_claimed_before_it_is_mapped(tmp_path, monkeypatch):
    claimed, memmap = [], np.memmap

    def noting(file, *arguments, **options):
        claimed.append(os.fstat(file.fileno()).st_blocks * 512)
        return memmap(file, *arguments, **options)

    monkeypatch.setattr(np, "memmap", noting)
    result = infer_layerwise(random_graph(), [aggregate], torch.ones(60, 1000), folder=tmp_path)
    assert claimed[0] >= result.nbytes


def test_progress_is_shown_on_request(capsys):
    infer_layerwise(random_graph(), [aggregate] * 2, "x", max_edges=40)
    assert tuple(capsys.readouterr()) == ("", "")
    infer_layerwise(random_graph(), [aggregate] * 2, "x", max_edges=40, progress=True)
    lines = [line.split("\r") for line in capsys.readouterr().err.removesuffix("\n").split("\n")]
    assert [(line[0], line[-1]) for line in lines] == [(f"layer {n} of 2: 0%", f"layer {n} of 2: 100%") for n in (1, 2)]
    assert len(lines[0]) > 10


def test_a_store_is_refused_with_a_way_out():
    with pytest.raises(TypeError, match="use a NodeLoader"):
        infer_layerwise(Store(random_graph()), [aggregate], "x")
