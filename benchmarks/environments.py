"""The peers' environments. `python -m benchmarks.environments [NAME ...]` creates missing ones."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.folders import PEERS
from benchmarks.suite import OURS


class Recipe(NamedTuple):
    conda: list[str]
    pip: list[str]


RECIPES = {
    "dgl": Recipe(["dgl=2.3.0=py311h1772aec_0", "pytorch=*=cpu*", "numpy<2", "scipy"], ["torchdata==0.7.1"]),
    "pyg": Recipe(["pyg-lib=0.4.0=cpu*", "pytorch_sparse", "pytorch_geometric", "pytorch=2.7.1=cpu*"], []),
}


def python_of(name: str) -> Path:
    """An environment's interpreter, created with micromamba if it is missing."""
    if name == OURS:
        return Path(sys.executable)
    recipe, folder = RECIPES[name], PEERS / name
    python = folder / "bin" / "python"
    if folder.exists():
        return python
    if shutil.which("micromamba") is None:
        raise SystemExit(f"{folder} is missing: install micromamba, or set GNNPIPE_PEERS")
    create = ["micromamba", "create", "-y", "-p", str(folder), "-c", "conda-forge", "python=3.11"]
    try:
        subprocess.run([*create, *recipe.conda], check=True, stdout=sys.stderr)
        if recipe.pip:
            install = [str(python), "-m", "pip", "install", "--no-deps", *recipe.pip]
            subprocess.run(install, check=True, stdout=sys.stderr)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # or the next run would take it for complete
        raise
    return python


if __name__ == "__main__":
    for environment in sys.argv[1:] or RECIPES:
        print(python_of(environment))
