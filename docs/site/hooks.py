"""Brings the README, the changelog and the examples into the site, so that one link works there and in a clone."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+(?=[#)])")
# The page for each file from outside docs/.
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    **{f"examples/{path.name}": f"examples/{path.stem}.md" for path in ROOT.glob("examples/*.py")},
}
SOURCES = {page: source for source, page in PAGES.items()}


def on_files(files, config):
    for source, page in PAGES.items():
        text = (ROOT / source).read_text("utf-8")
        if source.endswith(".py"):
            text = f"# {source}\n\n````python\n{text}````\n"
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, page, config, files):
    here = page.file.src_uri
    source = SOURCES.get(here, f"docs/{here}")

    def in_site(link):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        if target not in PAGES and not target.startswith("docs/"):
            return link[0]  # MkDocs reports it
        return posixpath.relpath(PAGES.get(target, target.removeprefix("docs/")), posixpath.dirname(here) or ".")

    parts = re.split(r"(?ms)(^ *```.*?^ *```+$)", markdown)  # `layers[0](x)` is no link
    parts[::2] = [LINK.sub(in_site, prose) for prose in parts[::2]]
    return "".join(parts)
