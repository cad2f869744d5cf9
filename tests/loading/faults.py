"""What only a process of its own can show. Prints a word for each check that passes."""

import os
import signal
import threading
import warnings
from pathlib import Path

import pytest
import torch

import gnnpipe
from tests.loading.common import contents, random_graph, workers

GRAPH = random_graph()


def loader(fanouts=(2,), seeds=60, **options):
    options = {"x": "x", "batch_size": 2, "seed": 0, "num_threads": 2, **options}
    return gnnpipe.NodeLoader(GRAPH, torch.arange(seeds) % 60, fanouts, **options)


def interrupt():
    def sampler(seeds, generator):
        if 10 in seeds:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return gnnpipe.sample_blocks(GRAPH, seeds, [2], generator=generator)

    def train():
        for _ in loader(sampler):
            pass

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert not workers()


def fork():
    used = loader(seeds=600)
    expected, unfinished = contents(used), iter(used)
    next(unfinished)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, on forking with threads
        child = os.fork()
    if child == 0:
        signal.alarm(60)
        with pytest.raises(RuntimeError, match="fork"):
            list(unfinished)
        used.set_epoch(0)
        os._exit(int(contents(used) != expected))
    assert os.waitpid(child, 0)[1] == 0
    assert len(list(unfinished)) == len(expected) - 1


def memory():
    def megabytes():
        return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024

    batches = loader(seeds=22_000, x=torch.ones(60, 1000))
    sizes = [megabytes() for number, _ in enumerate(batches) if number % 1000 == 999]
    assert len(sizes) == 11
    assert sizes[-1] - sizes[0] < 8, sizes


def outlive():
    threading.main_thread().join()
    print("outlived" if len(list(loader(seeds=600))) == 300 else "short", flush=True)


if __name__ == "__main__":
    for check in (interrupt, fork, memory):
        check()
        print(check.__name__, flush=True)
    unfinished = iter(loader(seeds=6000))
    next(unfinished)
    print("exit", flush=True)
    threading.Thread(target=outlive).start()
