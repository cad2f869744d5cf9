"""What the kernels rely on, though torch does not promise it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gnnpipe
from gnnpipe.kernels import compiler
from gnnpipe.kernels.rows.ragged import concatenate_ranges


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("size", [10, 300_000])
def test_of_repeated_scatter_writes_the_last_stays_on_the_cpu(threads, size):
    slots, place = torch.randint(size // 5, (size,)), torch.arange(size, dtype=torch.int32)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        written = place.new_zeros(size).scatter_(0, slots, place)
    finally:
        torch.set_num_threads(before)
    assert written.equal(place.new_zeros(size).scatter_reduce_(0, slots, place, "amax"))


@pytest.mark.skipif(os.environ.get("GNNPIPE_COMPILE") == "0", reason="nothing is compiled")
def test_asking_for_the_debug_state_inlines_a_kernels_callees():
    compiler.compiled(concatenate_ranges)(torch.arange(3), torch.arange(3))
    program = str(torch.jit.last_executed_optimized_graph())
    assert "aten::cumsum" in program
    assert "prim::CallFunction" not in program


def test_an_install_of_byte_code_alone_samples_the_same(tmp_path):
    shutil.copytree(Path(gnnpipe.__file__).parent, tmp_path / "gnnpipe", ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([sys.executable, "-m", "compileall", "-q", "-b", "gnnpipe"], cwd=tmp_path, check=True)
    for source in tmp_path.rglob("*.py"):
        source.unlink()
    torch.manual_seed(0)
    call = "gnnpipe.sample_blocks(gnnpipe.Graph.from_edges(range(1, 99), [0] * 98), [0], [3])[0].edge_ids.tolist()"
    script = f"import torch, gnnpipe; torch.manual_seed(0); print(gnnpipe.__file__[-4:], {call})"
    result = subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.strip() == f".pyc {eval(call)}", result.stderr
