"""The rules of the package as a whole."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "gnnpipe"


def read_levels():
    """From the table in docs/architecture.md: each place's height, the lowest being 0."""
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("## Layers")[1].split("\n## ")[0]
    rows = [re.findall(r"`([\w/.]+)`", row.split("|")[1]) for row in section.splitlines() if row.startswith("| `")]
    return {
        place.removesuffix(".py").strip("/").replace("/", "."): height
        for height, row in enumerate(reversed(rows))
        for place in row
    }


LEVELS = read_levels()
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def place_of(module):
    """The longest place that the table names."""
    return max((place for place in LEVELS if f"{module}.".startswith(f"{place}.")), key=len)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_table_names_what_exists():
    assert LEVELS.keys() <= MODULES.keys()


def test_imports_point_down():
    upward = []
    for module, path in MODULES.items():
        # A package's `__init__` lists what its parts offer.
        own = [LEVELS[place] for place in LEVELS if path.name == "__init__.py" and place.startswith(f"{module}.")]
        height = max(own) if own else LEVELS[place_of(module)]
        inner = [name.removeprefix("gnnpipe.") for name in imports(path) if name.startswith("gnnpipe.")]
        upward += [(module, name) for name in inner if LEVELS[place_of(name)] > height]
    assert upward == []


def test_kernels_import_no_library_but_torch():
    kernels = [path for path in (PACKAGE / "kernels").rglob("*.py") if path.name != "compiler.py"]
    libraries = {name.split(".")[0] for path in kernels for name in imports(path)}
    assert libraries - sys.stdlib_module_names == {"gnnpipe", "torch"}


def test_importing_does_no_work_and_calls_print_nothing():
    script = """
import threading, tracemalloc, warnings, numpy, torch
filters, state = list(warnings.filters), torch.get_rng_state()
tracemalloc.start()
import gnnpipe
assert tracemalloc.get_traced_memory()[1] < 25 << 20
tracemalloc.stop()
assert warnings.filters == filters and threading.active_count() == 1 and torch.get_rng_state().equal(state)
graph = gnnpipe.Graph.from_edges([0], [1])
assert gnnpipe.sample_blocks(graph, [1], [2])[0].adj.shape == (1, 2) and gnnpipe.batch([graph.adj]).num_edges == 1
"""
    result = subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
