"""Measurements: kept as JSON, and judged against the targets that the suites state today."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.folders import RESULTS
from benchmarks.suite import ALL_READ, Case, Timing


@dataclass(frozen=True)
class Result:
    timings: dict[str, Timing]
    faults: dict[str, str]  # by contender: an error, or unequal work


class Score(NamedTuple):
    """A measured number beside its target."""

    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    @property
    def shown(self) -> str:
        return f"{self.value:,.{2 if self.value < 100 else 0}f}{self.unit}"

    @property
    def verdict(self) -> str:
        limits = {"≥": self.at_least, "≤": self.at_most}
        target = [f"{sign} {x:g}{self.unit}" for sign, x in limits.items() if x is not None]
        return f"{', '.join(target)}: {'missed' if self.missed else 'met'}" if target else ""


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def ratio(case: Case, result: Result) -> Score | None:
    """The fastest peer's time over ours, under that peer's name. A faulty run has none."""
    peers = [c.name for c in case.contenders if c.role == "peer" and c.name in result.timings]
    if result.faults or not peers:
        return None
    fastest = min(peers, key=lambda name: result.timings[name].seconds)
    value = result.timings[fastest].seconds / result.timings[case.ours.name].seconds
    return Score(fastest, value, at_least=case.target)


def all_read(result: Result, score: Score) -> Score | None:
    """The same ratio for our call with every field read, where that was timed."""
    timings = result.timings
    return Score(score.name, timings[score.name].seconds / timings[ALL_READ].seconds) if ALL_READ in timings else None


def figures(case: Case, result: Result) -> list[Score]:
    if result.faults or any(c.name not in result.timings for c in case.contenders):
        return []
    return [
        Score(figure.name, value, figure.unit, figure.at_least, figure.at_most)
        for figure in case.figures
        if (value := figure.value(result.timings)) is not None
    ]


def means(cases: Sequence[Case], results: Mapping[str, Result]) -> list[Score]:
    """A geometric mean per group; only a complete group is held against its target."""
    scores = []
    for group in dict.fromkeys(case.group for case in cases if case.group):
        members = [case for case in cases if case.group == group]
        ratios = [s.value for c in members if c.name in results and (s := ratio(c, results[c.name]))]
        if ratios:
            name = f"{group.name}: geometric mean of {len(ratios)} of {len(members)} cases"
            target = group.target if len(ratios) == len(members) else None
            scores.append(Score(name, geometric_mean(ratios), at_least=target))
    return scores


def save(suite: str, case: Case, result: Result, versions: Mapping[str, Any]) -> None:
    _merge(suite, {case.name: asdict(result)})
    _merge("_machine", {"hardware": _hardware(), **versions})


def load(suite: str) -> dict[str, Result]:
    return {
        case: Result({name: Timing(**t) for name, t in saved["timings"].items()}, saved["faults"])
        for case, saved in _read(suite).items()
    }


def machine() -> dict[str, Any]:
    """The hardware, and the package versions by environment."""
    return _read("_machine")


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    cpu = next(models, platform.machine())
    return f"{cpu}, {os.cpu_count()} cores, {gigabytes:.0f} GiB, {platform.system()}"


def _read(name: str) -> dict[str, Any]:
    path = RESULTS / f"{name}.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _merge(name: str, entries: dict[str, Any]) -> None:
    RESULTS.mkdir(exist_ok=True)
    partial = RESULTS / f"{name}.{os.getpid()}.partial"
    partial.write_text(json.dumps(_read(name) | entries, indent=1))
    partial.replace(RESULTS / f"{name}.json")
