"""Times a case's contenders, one at a time and in turns, and checks that their work is equal."""

import math
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

from benchmarks.environments import python_of
from benchmarks.results import Result
from benchmarks.suite import OURS, Case, Contender, Timing, Work
from benchmarks.worker import Worker, WorkerError

ROUNDS = 3
CALLS_PER_ROUND = 1_000_000  # spaces the call numbers, so that every round has fresh inputs
FAR_SLOWER = 2.5  # a peer this far behind the best is timed for one round only
OUR_WARM_UP = 3  # TorchScript optimises a function during its first calls


@dataclass
class _Samples:
    times: list[float] = field(default_factory=list)
    work: dict[int, Work] = field(default_factory=dict)  # by call number
    peak_mb: float | None = None

    def timing(self, numbers: list[int]) -> Timing:
        counts = [self.work[number] for number in numbers]
        work = {key: fmean(count[key] for count in counts) for key in counts[0]}
        return Timing(median(self.times), len(self.times), work, self.peak_mb)


class Runner:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds  # per contender and case
        self.versions: dict[str, dict[str, str]] = {}
        self._workers: dict[str, Worker] = {}
        self._data: tuple[str, str] | None = None

    def run(self, suite: str, case: Case) -> Result:
        if case.memory and OURS in self._workers:
            self._workers.pop(OURS).stop()  # scratch kept from earlier cases would go uncounted
        if self._data != (suite, case.data):
            self._tell_all("release")
            self._data = (suite, case.data)
        samples = {contender.name: _Samples() for contender in case.contenders}
        errors: dict[str, str] = {}

        def ask(contender: Contender, command: str, *arguments: Any) -> Any:
            try:
                if contender.name not in errors:
                    return self._worker(contender.environment).ask(command, *arguments)
            except WorkerError as error:
                errors[contender.name] = str(error)
            return None

        def turn(contender: Contender, round_: int, calls: int, seconds: float) -> None:
            first, memory = round_ * CALLS_PER_ROUND, case.memory and round_ == 0
            if reply := ask(contender, "turn", contender.name, first, calls, seconds, memory):
                mine = samples[contender.name]
                mine.work.update(enumerate(reply["work"], first))
                if memory:
                    mine.peak_mb = reply["peak_mb"]
                if round_ > 0 or case.once:
                    mine.times += reply["times"]

        for contender in case.contenders:
            ask(contender, "setup", suite, case.name, contender.name)
            if case.once:
                turn(contender, 0, 1, 0)
            else:
                calls = OUR_WARM_UP if contender.environment == OURS else 1
                turn(contender, 0, calls, self.seconds / 10)
        for round_ in range(1, 1 if case.once else ROUNDS + 1):
            for contender in _still_racing(case, samples):
                turn(contender, round_, 1, self.seconds * case.longer / ROUNDS)
        self._tell_all("finish")

        samples = {name: mine for name, mine in samples.items() if name not in errors}
        numbers = {number for mine in samples.values() for number in mine.work}
        shared = [n for n in numbers if all(n in mine.work for mine in samples.values())]
        timings = {name: mine.timing(shared) for name, mine in samples.items()}
        return Result(timings, errors | _unequal_work(case, samples))

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

    def _worker(self, environment: str) -> Worker:
        worker = self._workers.get(environment)
        if worker is None or worker.process.poll() is not None:
            worker = self._workers[environment] = Worker(python_of(environment))
            self.versions[environment] = worker.ask("versions")
        return worker

    def _tell_all(self, command: str) -> None:
        for worker in self._workers.values():
            if worker.process.poll() is None:
                worker.ask(command)


def _still_racing(case: Case, samples: dict[str, _Samples]) -> list[Contender]:
    peers = {c.name: t for c in case.contenders if c.role == "peer" and (t := samples[c.name].times)}
    limit = FAR_SLOWER * min(map(median, peers.values()), default=0)
    return [c for c in case.contenders if c.name not in peers or min(peers[c.name]) <= limit]


def _unequal_work(case: Case, samples: dict[str, _Samples]) -> dict[str, str]:
    """Compare each contender with the first, over the inputs that both were given."""
    names = [c.name for c in case.contenders if c.same_work and c.name in samples]
    faults = {}
    for name in names[1:]:
        reference, mine = samples[names[0]].work, samples[name].work
        shared = reference.keys() & mine.keys()
        for key in reference[0].keys() & mine[0].keys():
            expected, got = (sum(work[n][key] for n in shared) for work in (reference, mine))
            # Counts vary like a square root, times the fanout that multiplies an early draw.
            slack = case.tolerance * expected + 10 * math.sqrt(expected) if case.tolerance else 0
            if abs(got - expected) > slack:
                faults[name] = f"unequal work: {got:,} {key} against {expected:,} of {names[0]}"
    return faults
