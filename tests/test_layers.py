"""The rules of the package as a whole."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "gnnpipe"
DATA_TYPES = 1
HEIGHTS = {"kernels": 0, "sampling": 2, "loading": 3, "distributed": 4, "interop": 5, "datasets": 5}
HEIGHTS |= {"scripting": 6, "__main__": 6, "__init__": 7}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    upward = [
        (path.name, name)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("gnnpipe.")
        and HEIGHTS.get(name.split(".")[1], DATA_TYPES)
        > HEIGHTS.get(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), DATA_TYPES)
    ]
    assert upward == []


def test_kernels_import_no_library_but_torch():
    kernels = [path for path in (PACKAGE / "kernels").rglob("*.py") if path.name != "compiler.py"]
    assert {name.split(".")[0] for path in kernels for name in imports(path)} == {"gnnpipe", "torch", "typing"}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
