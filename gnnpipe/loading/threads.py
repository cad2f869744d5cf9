"""Runs tasks ahead of their consumer, on threads that live no longer than the loop."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

import torch

Result = TypeVar("Result")


class _Worker(threading.local):
    number = 0
    left: threading.Event | None = None  # set once its loop is left; None in a thread that is no worker


_local = _Worker()
_changing_default = threading.Lock()
_last_in_line: dict[int, threading.Event] = {}


def suitable_thread_count(small_batches: bool = False) -> int:
    """A thread per core of this rank, but no more than the GIL can keep busy.

    A large batch holds it for up to a tenth of its time, and a small one for nearly a quarter.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 4 if small_batches else 8))


def run_ahead(
    tasks: Iterable[Callable[[], Result]], num_threads: int, depth: Callable[[], int], line: object = None
) -> Generator[Result, None, None]:
    """Each task's result, in order, with at most `depth()` tasks started beyond the one being consumed.

    Tasks that share a `line`, also those of other loops, run one at a time in the order of their
    submission, and none is cancelled. So ranks that run the same loops make the same collective calls.
    """
    upcoming = iter(tasks)
    pool = _Pool()
    # At exit, this runs after all other threads have ended: one of them may still be in its loop.
    stop = weakref.finalize(pool, pool.stop)
    pending: deque[Future[Result]] = deque()
    try:
        pool.start(num_threads)
        pending.extend(pool.submit(task, line) for task in islice(upcoming, depth()))
        while pending:
            if os.getpid() != pool.process:
                raise RuntimeError("this loop's threads stayed in the parent process; start a new loop after a fork")
            pending[0].result()
            pending.extend(pool.submit(task, line) for task in islice(upcoming, max(depth() + 1 - len(pending), 0)))
            yield pending.popleft().result()
    finally:
        pending.clear()
        stop()


def wait_for_turn(line: object) -> None:
    """Lets a loop without threads join a `line`."""
    if line is not None and id(line) in _last_in_line:
        _last_in_line[id(line)].wait()


def is_abandoned() -> bool:
    """Whether this thread works for a loop that has been left, and now only holds it up."""
    return _local.left is not None and _local.left.is_set()


def worker_number() -> int:
    return _local.number


class _Pool:
    """Python's `ThreadPoolExecutor` refuses work once the main thread has ended."""

    def __init__(self) -> None:
        self.process, self._left = os.getpid(), threading.Event()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def start(self, num_threads: int) -> None:
        """Returns once every worker is prepared, so that the caller never sees torch's default changed."""
        for number in range(num_threads):
            is_ready = threading.Event()
            thread = threading.Thread(None, self._work, f"gnnpipe_{number}", (number, is_ready), daemon=True)
            thread.start()
            self._threads.append(thread)
            is_ready.wait()

    def _work(self, number: int, is_ready: threading.Event) -> None:
        _local.left, _local.number = self._left, number
        try:
            _use_one_core()
        finally:
            is_ready.set()
        while job := self._jobs.get():
            job()
            del job  # it holds its result
        self._jobs.put(None)  # for the next worker

    def submit(self, task: Callable[[], Result], line: object) -> Future[Result]:
        future: Future[Result] = Future()
        before, turn = None, None
        if line is not None:
            before = _last_in_line.get(id(line))
            turn = _last_in_line[id(line)] = threading.Event()

        def job() -> None:
            try:
                if before is not None:
                    before.wait()
                if turn is not None or not self._left.is_set():
                    future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
            finally:
                if turn is not None:
                    turn.set()

        self._jobs.put(job)
        return future

    def stop(self) -> None:
        if os.getpid() == self.process:
            self._left.set()
            self._jobs.put(None)
            # The garbage collector may close a dropped loop from one of its own workers, which cannot join itself.
            for thread in self._threads if _local.left is None else ():
                thread.join()


def _use_one_core() -> None:
    """Keeps this thread from starting an OpenMP team of its own."""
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
