"""Writes the saved results into the performance page, and draws its chart."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks import results
from benchmarks.results import Score, duration
from benchmarks.suite import cases_of, suite_names

_TOPICS = {
    "batching": "batching and building graphs",
    "layers": "attention, normalisation and padding",
    "links": "ranking, splitting and transforms",
    "loaders": "loaders, and training with them",
    "pyg": "in place of PyG's loaders and torch-scatter",
    "samplers": "LABOR, walks and subgraphs",
    "sampling": "one `sample_blocks` call",
    "typed": "typed and temporal calls",
}


def write(page: Path) -> None:
    """Fill `<!-- SUITE -->`, `<!-- summary -->` and `<!-- machine -->` sections; those without results stay."""
    text = page.read_text(encoding="utf-8")
    sections = {suite: _tables(suite) for suite in suite_names()} | {"machine": _machine(), "summary": _summary()}
    for name, body in sections.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        found = re.search(f"{start}.*?{end}", text, re.DOTALL)
        if body and found:
            text = f"{text[: found.start()]}{start}\n{body}\n{end}{text[found.end() :]}"
        elif body:
            print(f"{page} has no {start} ... {end}: those results are left out")
    page.write_text(text, encoding="utf-8")
    _draw(page.with_suffix(".svg"))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _tables(suite: str) -> str:
    cases, saved = cases_of(suite), results.load(suite)
    races, others = [], []
    for case in (case for case in cases if case.name in saved):
        result = saved[case.name]
        if result.faults:
            races.append([case.name, "", f"failed: {', '.join(result.faults)}", "", ""])
            continue
        ours = duration(result.timings[case.ours.name].seconds)
        if score := results.ratio(case, result):
            peer = f"{score.name}, {duration(result.timings[score.name].seconds)}"
            finished = results.all_read(result, score)
            races.append([case.name, ours, peer, score.shown, finished.shown if finished else ""])
        for index, figure in enumerate(results.figures(case, result)):
            lead = ["", ""] if index else [case.name, ours]
            others.append([*lead, figure.name, figure.shown])
    races += [[f"**{s.name}**", "", "", s.shown, ""] for s in results.means(cases, saved)]
    width = 5 if any(row[4] for row in races) else 4
    tables = [
        _table(["case", "gnnpipe", "fastest peer", "ratio", "all read"][:width], [row[:width] for row in races]),
        _table(["case", "gnnpipe", "figure", "value"], others),
    ]
    return "\n\n".join(filter(None, tables))


def _summary() -> str:
    rows = []
    for suite in suite_names():
        ratios = [score.value for _, scores in _chart_rows(suite) for score in scores]
        if ratios:
            counts = [len(ratios), sum(ratio >= 2 for ratio in ratios), sum(ratio < 1 for ratio in ratios)]
            spread = [f"{value:.1f}x" for value in (min(ratios), geometric_mean(ratios), max(ratios))]
            rows.append([_TOPICS.get(suite, suite), *map(str, counts), *spread])
    return _table(["what", "cases", "2x or more", "lost", "worst", "mean", "best"], rows)


def _machine() -> str:
    machine = results.machine()
    if not machine:
        return ""
    hardware = machine.pop("hardware")
    rows = [[name, ", ".join(map(" ".join, found.items()))] for name, found in machine.items()]
    return f"{hardware}.\n\n{_table(['environment', 'versions'], sorted(rows))}"


def _chart_rows(suite: str) -> list[tuple[str, list[Score]]]:
    """A row for each group, and for each case outside a group."""
    saved = results.load(suite)
    rows: dict[str, list[Score]] = {}
    for case in cases_of(suite):
        if case.name in saved and (score := results.ratio(case, saved[case.name])):
            rows.setdefault(f"{suite}: {case.group.name if case.group else case.name}", []).append(score)
    return list(rows.items())


def _draw(path: Path) -> None:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    rows = [row for suite in suite_names() for row in _chart_rows(suite)]
    if not rows:
        return
    points = [(score, y) for y, (_, scores) in enumerate(rows) for score in scores]
    marks = [
        ("win", "o", "#0072b2", [(s.value, y) for s, y in points if s.value >= 1]),
        ("loss", "X", "#d55e00", [(s.value, y) for s, y in points if s.value < 1]),
    ]
    # A fixed salt and no date: the same results give the same file.
    with rc_context({"svg.hashsalt": "gnnpipe", "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(11, 1.2 + 0.24 * len(rows)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(1, color="grey", linewidth=1)
        for label, marker, color, xy in marks:
            if xy:
                xs, ys = zip(*xy, strict=True)
                axes.scatter(xs, ys, marker=marker, color=color, alpha=0.8, label=label, zorder=2)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
        axes.set_xlabel("fastest peer's time over gnnpipe's (above 1x is a win)")
        axes.set_yticks(range(len(rows)), [name for name, _ in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(color="0.92")
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
