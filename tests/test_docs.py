"""Runs the Python blocks of the README and of every page under docs/."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
EXTRAS = {"dgl", "pandas", "pyarrow", "scipy", "torch_geometric", "torch_scatter", "torch_sparse"}
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


def as_script(text):
    """The blocks, each on the lines that it has in the page, so that a traceback points into the page."""
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is not closed, or has words after its opening fence"
    script = ""
    for block in blocks:
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + textwrap.dedent(block[1])
    return script


def test_blocks_keep_their_lines():
    page = "Words\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  if a:\n      b = 2\n  ```\n"
    assert as_script(page) == "\n\na = 1\n" + "\n" * 6 + "if a:\n    b = 2\n"


@pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated")
@pytest.mark.filterwarnings("ignore:::(dgl|torchdata|torch_geometric|torch_scatter|torch_sparse)")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    # In a file, because TorchScript and spawned processes read the source back.
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(as_script(page.read_text("utf-8")), "utf-8")
    monkeypatch.chdir(tmp_path)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except ImportError as error:
        missing = error.__cause__ or error  # gnnpipe rewords it, to name the extra
        if not isinstance(missing, ModuleNotFoundError) or missing.name not in EXTRAS:
            raise
        pytest.skip(f"needs {missing.name}")
