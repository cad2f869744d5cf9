"""Runs contenders inside one environment, on commands that arrive as lines of JSON."""

import contextlib
import ctypes
import gc
import json
import os
import platform
import subprocess
import sys
import time
import traceback
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from benchmarks import suite
from benchmarks.folders import ROOT

PACKAGES = ["torch", "dgl", "torch_geometric", "pyg_lib", "torch_sparse", "torch_scatter"]
COUNTED_CALLS = 50  # per turn


class WorkerError(Exception):
    """A contender raised, or its process ended."""


class Worker:
    """The runner's handle on a worker process."""

    def __init__(self, python: Path) -> None:
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker"],
            cwd=ROOT,
            env={**os.environ, "DGLBACKEND": "pytorch"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, command: str, *arguments: Any) -> Any:
        """Call a method of the process's `Bench`."""
        assert self.process.stdin
        assert self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([command, arguments]), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise WorkerError(f"the worker ended with status {self.process.wait()}")
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["value"]

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()


class Bench:
    """The worker's side: the jobs of the current case, by contender name."""

    def __init__(self) -> None:
        self.jobs: dict[str, suite.Job] = {}

    def versions(self) -> dict[str, str]:
        found = {"Python": platform.python_version()}
        for package in PACKAGES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(package)
        return found

    def setup(self, suite_name: str, case_name: str, name: str) -> None:
        (case,) = (case for case in suite.cases_of(suite_name) if case.name == case_name)
        (contender,) = (contender for contender in case.contenders if contender.name == name)
        torch.set_num_threads(case.threads)
        self.jobs[name] = contender.setup(**case.params)

    def turn(self, name: str, first: int, calls: int, seconds: float, memory: bool) -> Any:
        """Time at least `calls` calls, numbered from `first`, and go on for `seconds`."""
        if name not in self.jobs:
            raise RuntimeError("lost when another contender ended this environment's worker")
        job = self.jobs[name]
        times: list[float] = []
        work: list[suite.Work] = []
        peak_mb = None
        deadline = time.perf_counter() + seconds
        while len(times) < calls or time.perf_counter() < deadline:
            argument = job.draw(first + len(times))
            resident_mb = _reset_peak() if memory and not times else None
            start = time.perf_counter()
            result = job.call(argument)
            times.append(time.perf_counter() - start)
            if resident_mb is not None:
                peak_mb = _status_mb("VmHWM") - resident_mb
            if len(work) < COUNTED_CALLS:
                work.append(job.work(result))
            del result
        if torch.get_num_threads() > 1:
            _wait_until_idle()
        return {"times": times, "work": work, "peak_mb": peak_mb}

    def finish(self) -> None:
        while self.jobs:
            self.jobs.popitem()[1].close()

    def release(self) -> None:
        suite.release()
        gc.collect()


def _status_mb(key: str) -> float:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[key].split()[0]) * 1024 / 1e6


def _reset_peak() -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # freed pages that stay resident would hide new ones
    Path("/proc/self/clear_refs").write_text("5")
    return _status_mb("VmRSS")


def _wait_until_idle() -> None:
    """OpenMP threads spin after their work, and would take a core from the next contender."""
    for _ in range(25):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    bench = Bench()
    for line in sys.stdin:
        command, arguments = json.loads(line)
        try:
            reply = json.dumps({"value": getattr(bench, command)(*arguments)})
        except Exception:
            reply = json.dumps({"error": traceback.format_exc(limit=-3)})
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve()
