"""What a suite is made of. Every environment imports every suite, so import peers in `setup`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

from benchmarks import suites

Work = Mapping[str, float]
Function = TypeVar("Function", bound=Callable[..., Any])
OURS = "gnnpipe"
ALL_READ = "gnnpipe, all read"  # a contender of this name gets a column of its own beside the ratio


@dataclass(frozen=True)
class Job:
    """One contender, ready for one case. Only `call` is timed."""

    call: Callable[[Any], Any]  # input -> result
    work: Callable[[Any], Work]  # result -> counts, such as {"nodes": 7, "edges": 9}
    draw: Callable[[int], Any] = lambda number: None  # call number -> input, the same for all
    close: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Contender:
    name: str
    setup: Callable[..., Job]  # takes the case's `params` as keywords
    environment: str = OURS  # or a key of environments.RECIPES
    role: Literal["ours", "peer", "info"] = "peer"  # "info" takes no part in the ratio
    same_work: bool = True


@dataclass(frozen=True)
class Timing:
    """What was measured for one contender in one case."""

    seconds: float  # median
    calls: int
    work: Work  # mean per call, over the inputs that every contender was given
    peak_mb: float | None = None


@dataclass(frozen=True)
class Figure:
    """A number other than the ratio to the fastest peer, from the timings by contender name."""

    name: str
    value: Callable[[Mapping[str, Timing]], float | None]
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Group:
    """Cases whose ratios are summed up in a geometric mean."""

    name: str
    target: float | None = None


@dataclass(frozen=True)
class Case:
    name: str
    contenders: Sequence[Contender]  # exactly one has the role "ours"
    params: Mapping[str, Any] = field(default_factory=dict)
    data: str = ""  # cases with the same key run together and share what `held` keeps
    threads: int = 1
    target: float | None = None  # the fastest peer's time over ours
    group: Group | None = None
    figures: Sequence[Figure] = ()
    tolerance: float = 0.0  # relative, on work; sampling noise is added unless it is 0
    memory: bool = False  # measure the peak of the first call (Linux)
    slow: bool = False  # left out by --quick and by pytest
    longer: float = 1  # times the usual seconds, for a figure that must be precise
    once: bool = False  # one call, with no warm-up
    available: bool = True  # False where its data is missing

    @property
    def ours(self) -> Contender:
        (ours,) = (contender for contender in self.contenders if contender.role == "ours")
        return ours


def time_over(numerator: str, denominator: str, name: str, **limits: float) -> Figure:
    """One contender's time over another's."""
    return Figure(
        name,
        lambda timings: timings[numerator].seconds / timings[denominator].seconds,
        at_least=limits.get("at_least"),
        at_most=limits.get("at_most"),
    )


def peak_memory(contender: str = OURS) -> Figure:
    """Growth of resident memory during a call, for a case with `memory=True`."""
    return Figure(f"peak memory of {contender}", lambda timings: timings[contender].peak_mb, " MB")


def suite_names() -> list[str]:
    return [m.name for m in pkgutil.iter_modules(suites.__path__) if not m.name.startswith("_")]


def cases_of(suite: str) -> list[Case]:
    return list(importlib.import_module(f"{suites.__name__}.{suite}").CASES)


def in_running_order(cases: Sequence[Case]) -> list[Case]:
    keys = [case.data for case in cases]
    return sorted(cases, key=lambda case: keys.index(case.data))


_releases: list[Callable[[], None]] = []


def held(function: Function) -> Function:
    """Cache a loader's results until a case with another `data` key starts."""
    cached = functools.cache(function)
    _releases.append(cached.cache_clear)
    return cast(Function, cached)


def release() -> None:
    for clear in _releases:
        clear()
