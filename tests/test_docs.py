"""Runs the Python blocks of the README and of every page under docs/, and checks the reference and the site."""

import importlib
import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
import textwrap
import typing
from pathlib import Path

import pytest
import torch

import gnnpipe
from tests.scripting.exporting import quiet_export

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
EXTRAS = {"dgl", "pandas", "pyarrow", "scipy", "torch_geometric", "torch_scatter", "torch_sparse"}
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8") and page != TUTORIAL
]
REFERENCE = [
    name for page in ROOT.glob("docs/reference/*.md") for name in re.findall(r"(?m)^::: (\S+)", page.read_text("utf-8"))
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


@quiet_export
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


def words_and_fractions(text):
    fraction = r"\d\.\d+"
    return re.sub(fraction, "", text), [float(number) for number in re.findall(fraction, text)]


def test_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    pytest.importorskip("pandas")
    text = TUTORIAL.read_text("utf-8")
    if torch.__version__ < "2.7":
        text = text[: text.index("## 7. Export it")]
    _, *parts = re.split(r"(?m)^# (\w+\.py)\n", "".join(BLOCK.findall(text)))
    monkeypatch.setenv("PYTHONPATH", str(Path(gnnpipe.__file__).parent.parent))
    printed = ""
    for name, script in zip(parts[::2], parts[1::2], strict=True):
        without = "import sys; sys.modules['gnnpipe'] = None\n" if name == "serve.py" else ""
        (tmp_path / name).write_text(without + script, "utf-8")
        done = subprocess.run([sys.executable, name], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed += done.stdout

    words, fractions = words_and_fractions("".join(re.findall(r"(?ms)^```text\n(.*?)^```$", text)))
    assert words_and_fractions(printed) == (words, pytest.approx(fractions, abs=0.06))


def public_names():
    """What the package and its subpackages export, and the classes that they load only on demand."""
    packages = [f"gnnpipe.{found.name}" for found in pkgutil.iter_modules(gnnpipe.__path__) if found.ispkg]
    for package in map(importlib.import_module, ["gnnpipe", *packages]):
        on_demand = re.findall(r"    from .* import (\w+) as \1\b", inspect.getsource(package))
        names = getattr(package, "__all__", []) + on_demand
        yield from (f"{package.__name__}.{name}" for name in names if not inspect.ismodule(vars(package).get(name)))


def returned_by(function):
    result = inspect.signature(function).return_annotation
    try:
        return eval(result, function.__globals__) if isinstance(result, str) else result
    except NameError:  # another library's class, imported only for type checkers
        return None


def classes_in(annotation):
    kind = typing.get_origin(annotation) or annotation
    ours = [kind] if inspect.isclass(kind) and kind.__module__.startswith("gnnpipe") else []
    return ours + [found for argument in typing.get_args(annotation) for found in classes_in(argument)]


@pytest.mark.filterwarnings("ignore")  # those of importing PyG
def test_reference_has_every_public_name_and_returned_type():
    pytest.importorskip("pyarrow")
    pytest.importorskip("torch_geometric")
    listed = [pkgutil.resolve_name(name) for name in REFERENCE]
    assert [name for name in public_names() if pkgutil.resolve_name(name) not in listed] == []

    hidden = "|".join(re.findall(r'- "!(.*)"', (ROOT / "mkdocs.yml").read_text("utf-8")))
    attributes = [item for kind in filter(inspect.isclass, listed) for item in vars(kind).items()]
    members = [value for name, value in attributes if not re.match(hidden, name) and value.__doc__]
    results = [returned_by(inspect.unwrap(f)) for f in filter(inspect.isfunction, listed + members)]
    assert [kind for result in results for kind in classes_in(result) if kind not in listed] == []


def test_help_shows_signatures_that_can_be_read():
    """Spelled out, our aliases take thousands of characters: keep them with `from __future__ import annotations`."""
    names = [f"gnnpipe.{name}" for name in gnnpipe.__all__]
    names += [f"gnnpipe.sampling.{name}" for name in gnnpipe.sampling.__all__]
    signatures = {name: inspect.signature(f) for name in names if callable(f := pkgutil.resolve_name(name))}
    assert [name for name, signature in signatures.items() if len(str(signature)) > 1200] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocs")
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder], cwd=ROOT, check=True)
    return folder


def test_site_has_a_docstring_for_every_entry(site):
    html = "".join(page.read_text("utf-8") for page in site.glob("reference/*/index.html"))
    entries = dict(re.findall(r'(?s)<h2 id="([\w.]+)".*?<div class="doc doc-contents first">\s*(...)', html))
    assert [name for name in REFERENCE if entries.get(name) != "<p>"] == []


def test_site_loads_nothing_from_other_hosts(site):
    remote = re.compile(r"""(?:\bsrc=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//\S+""")
    files = [file for file in site.rglob("*") if file.suffix in (".html", ".css", ".svg")]
    assert files
    assert [found for file in files for found in remote.findall(file.read_text("utf-8"))] == []
