"""Teaches the reference the habits of the source: bare doctests, names in backticks, and a comment on a field."""

import re
from pathlib import Path

import griffe

DOCTEST = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)
COMMENT = re.compile(r"(?:    \w+(?::| =) .*?  )?# (?!type:|noqa)(.*)")
ENTRIES = "".join(page.read_text("utf-8") for page in Path(__file__).parents[1].glob("reference/*.md"))
# Interop's names are also PyG's, and its docstrings mean PyG's.
PATHS = {name: path for path, name in re.findall(r"::: (gnnpipe(?!\.interop)[\w.]*\.(\w+))", ENTRIES)}

griffe.stdlib_decorators.update(
    {"gnnpipe.record.structure": {"property"}, "gnnpipe.tensors.lazy.derived": {"property"}}
)


def linked(code):
    return f"[{code[0]}][{PATHS[code[1]]}]" if code[1] in PATHS else code[0]


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, agent, **_):
        if obj.is_attribute and not obj.docstring:
            line = agent.code.splitlines()[obj.lineno - 1 - obj.parent.is_module]  # a type alias has it above
            if comment := COMMENT.match(line):
                obj.docstring = griffe.Docstring(comment[1], parent=obj)
        if obj.docstring:
            if not obj.path.startswith("gnnpipe.interop"):
                obj.docstring.value = re.sub(r"`([^`]+)`", linked, obj.docstring.value)
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
