"""Runs tasks ahead of their consumer, on threads that live no longer than the loop."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

_local = threading.local()
_changing_default = threading.Lock()
_last_in_line: dict[int, Future[Any]] = {}


def suitable_thread_count() -> int:
    """A thread per core of this rank, but no more than Python's share of the work can keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 8))


def run_ahead(
    tasks: Iterable[Callable[[], Result]], num_threads: int, depth: Callable[[], int], line: object = None
) -> Generator[Result, None, None]:
    """Each task's result, in order, with at most `depth()` tasks started beyond the one being consumed.

    Tasks that share a `line`, also those of other loops, run one at a time in the order of their
    submission, and none is cancelled. So ranks that run the same loops make the same collective calls.
    """
    upcoming = iter(tasks)
    if num_threads == 0:
        for task in upcoming:
            if line is not None and id(line) in _last_in_line:
                wait([_last_in_line[id(line)]])
            yield task()
        return
    process = os.getpid()
    left = threading.Event()
    pool = ThreadPoolExecutor(num_threads, "gnnpipe", _prepare_worker, (left,))
    pending: deque[Future[Result]] = deque()
    try:
        _start_all(pool, num_threads)
        pending.extend(_submit(pool, task, line) for task in islice(upcoming, depth()))
        while pending:
            if os.getpid() != process:
                raise RuntimeError("this loop's threads stayed in the parent process; start a new loop after a fork")
            pending[0].result()
            pending.extend(_submit(pool, task, line) for task in islice(upcoming, max(depth() + 1 - len(pending), 0)))
            yield pending.popleft().result()
    finally:
        pending.clear()
        if os.getpid() == process:
            left.set()
            # The garbage collector may close a dropped loop from one of its own workers, which cannot join itself.
            pool.shutdown(wait=not hasattr(_local, "left"), cancel_futures=line is None)


def is_abandoned() -> bool:
    """Whether this thread works for a loop that has been left, and now only holds it up."""
    return hasattr(_local, "left") and _local.left.is_set()


def _submit(pool: ThreadPoolExecutor, task: Callable[[], Result], line: object) -> Future[Result]:
    if line is None:
        return pool.submit(task)
    key = id(line)
    before = [_last_in_line[key]] if key in _last_in_line else []
    turn: Future[None] = Future()

    def in_turn() -> Result:
        try:
            wait(before)
            return task()
        finally:
            turn.set_result(None)

    future = pool.submit(in_turn)
    _last_in_line[key] = turn
    return future


def _start_all(pool: ThreadPoolExecutor, num_threads: int) -> None:
    """Returns once every worker is prepared, so that the caller never sees torch's default changed."""
    everyone = threading.Barrier(num_threads)
    try:
        for arrival in [pool.submit(everyone.wait) for _ in range(num_threads)]:
            arrival.result()
    finally:
        everyone.abort()


def _prepare_worker(left: threading.Event) -> None:
    """Keeps this thread from starting an OpenMP team of its own."""
    _local.left = left
    with _changing_default:
        default = torch.get_num_threads()
        if default > 1:
            # The count is per thread, but setting it also sets the default of threads to come. One puts it back.
            torch.set_num_threads(1)
            restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
            restorer.start()
            restorer.join()


def _forget_parent() -> None:
    global _changing_default
    _changing_default = threading.Lock()
    _last_in_line.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
