"""Epochs, threads and ranks, on a loader that only draws a number per item."""

import gc
import sys
import threading
import traceback
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stores import torchrun
from gnnpipe.loading import Loader
from gnnpipe.loading.schedule import cuts_by_budget, cuts_by_count
from tests.loading.common import contents, run_python, workers


class Draws(Loader):
    def __init__(self, num_items=23, *, hook=lambda index: None, per_task=1, batch_size=4, **options):
        super().__init__(num_items, batch_size=batch_size, **options)
        self.hook, self.batches_per_task = hook, per_task

    def make_batch(self, index, generator):
        self.hook(index)
        return index, torch.rand(len(index), generator=generator)


@pytest.mark.parametrize("per_task", [1, 4])
def test_batches_depend_on_seed_epoch_and_number_alone(per_task):
    def epochs(**options):
        loader = Draws(**{"shuffle": True, "seed": 3, "per_task": per_task, **options})
        return [contents(loader), contents(loader)]

    first, second = epochs(num_threads=0)
    assert [first, second] == epochs(num_threads=3) == epochs(num_threads=1, prefetch=5) == epochs()
    assert first != second
    assert first != epochs(seed=4)[0]
    assert first != epochs(seed=3 + 2**32)[0]
    assert sorted(item for index, _ in first for item in index) == list(range(23))
    assert len({number for epoch in (first, second) for _, draws in epoch for number in draws}) == 46
    named = Draws(shuffle=True, seed=3, per_task=per_task)
    named.set_epoch(1)
    assert contents(named) == second


def test_seed_comes_from_torch_which_is_then_left_alone():
    first, other = Draws(), Draws()
    torch.manual_seed(0)
    again, state = Draws(), torch.get_rng_state()
    assert contents(first) == contents(again) != contents(other)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("per_task", [1, 4])
@pytest.mark.parametrize("taken", range(7))
def test_resumes_exactly(taken, per_task):
    loader, resumed = (Draws(shuffle=True, per_task=per_task, num_threads=threads) for threads in (2, 0))
    list(loader)
    batches = iter(loader)
    list(islice(batches, taken))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(1)
    assert resumed.state_dict() == loader.state_dict()
    rest = contents(resumed)
    assert len(rest) == 6 - taken
    assert rest == contents(batches)
    assert contents(resumed) == contents(loader)


def test_state_between_epochs_starts_the_next():
    loader, resumed = Draws(shuffle=True), Draws(shuffle=True)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert contents(resumed) == contents(loader)
    with pytest.raises(ValueError, match="batch_size=4"):
        Draws(shuffle=True, batch_size=5).load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="state_dict"):
        loader.load_state_dict({"epoch": 1})


@pytest.mark.parametrize(("items", "drop_last", "sizes"), [(9, False, [4, 4, 1]), (9, True, [4, 4]), (0, False, [])])
def test_length(items, drop_last, sizes):
    loader = Draws(items, drop_last=drop_last, num_threads=2)
    assert [len(index) for index, _ in loader] == sizes
    assert len(loader) == len(sizes)


def test_order_holds_when_a_later_batch_is_ready_first():
    second_is_made = threading.Event()

    def hook(index):
        assert second_is_made.set() is None if int(index) else second_is_made.wait(30)

    assert [int(index) for index, _ in Draws(4, batch_size=1, num_threads=2, hook=hook)] == [0, 1, 2, 3]


def test_prefetch_is_bounded():
    made = []
    for number, _ in enumerate(Draws(200, batch_size=1, num_threads=2, prefetch=3, hook=made.append)):
        assert len(made) <= number + 1 + 3


def test_large_batches_are_prefetched_less_far():
    made = []
    loader = Draws(200, batch_size=1, num_threads=8, hook=made.append)
    loader.feature_bytes = lambda batch: 2**29
    assert all(len(made) <= number + 1 + 2 for number, _ in enumerate(loader))
    assert len(made) == 200


def test_error_arrives_in_its_turn_with_its_traceback():
    def failing_hook(index):
        if 8 in index:
            raise KeyError("the third")

    batches = iter(Draws(num_threads=2, hook=failing_hook))
    assert len(list(islice(batches, 2))) == 2
    with pytest.raises(KeyError, match="the third") as caught:
        next(batches)
    assert "failing_hook" in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert not workers()


def test_break_and_dropped_iterators_leave_no_thread():
    loader = Draws(1000, num_threads=2)
    for _ in loader:
        assert len(workers()) == 2
        break
    assert not workers()
    cycle = [iter(loader)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    assert not workers()


def test_iterator_may_be_dropped_by_its_own_worker():
    holder, is_held = [], threading.Event()

    def hook(index):
        if int(index) == 1:
            is_held.wait(30)
            holder.clear()

    holder.append(iter(Draws(9, batch_size=1, num_threads=1, hook=hook)))
    next(holder[0])
    (worker,) = workers()
    is_held.set()
    worker.join(30)
    assert not workers()


def test_two_loops_at_once():
    loader = Draws(seed=1, shuffle=True, num_threads=2)
    expected = list(zip(contents(loader), contents(loader), strict=True))
    loader.set_epoch(0)
    assert [tuple(contents(pair)) for pair in zip(loader, loader, strict=True)] == expected


def test_workers_use_one_thread_each_and_leave_the_setting_alone():
    before, seen = torch.get_num_threads(), []

    def note(index=None):
        seen.append(torch.get_num_threads())

    torch.set_num_threads(3)
    try:
        for _ in Draws(8, num_threads=2, hook=note):
            newcomer = threading.Thread(target=note)
            newcomer.start()
            newcomer.join()
            note()
    finally:
        torch.set_num_threads(before)
    assert sorted(seen) == [1, 1, 3, 3, 3, 3]


def test_collective_calls_keep_their_order_and_number():
    def calls():
        made, store = [], object()
        outer, inner = (Draws(9, batch_size=1, num_threads=4, prefetch=2, hook=made.append) for _ in range(2))
        outer.collective = inner.collective = store
        for index, _ in outer:
            if int(index) == 1:
                next(iter(inner))
                break
        return list(map(int, made))

    assert all(calls() == [0, 1, 2, 3, 0, 1, 2] for _ in range(20))


def test_moves_batches():
    assert {tensor.device.type for batch in Draws(device="meta", num_threads=2) for tensor in batch} == {"meta"}


def test_moved_batches_keep_their_values(device):
    assert contents(Draws(seed=0, device=device, num_threads=2)) == contents(Draws(seed=0))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 1.5},
        {"shuffle": "yes"},
        {"seed": -1},
        {"num_threads": -1},
        {"prefetch": 0},
        {"device": "abacus"},
        {"distributed": "yes"},
        {"num_workers": 2},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Draws(**options)


@given(st.integers(0, 40), st.integers(1, 6), st.integers(1, 5), st.booleans())
def test_ranks_get_equal_steps_and_no_empty_batch(items, batch_size, ranks, drop_last):
    steps = items // (batch_size * ranks) if drop_last else -(-items // (batch_size * ranks))
    if items < steps * ranks:
        with pytest.raises(ValueError, match="none empty"):
            cuts_by_count(items, batch_size, drop_last, ranks)
        return
    sizes = np.diff(cuts_by_count(items, batch_size, drop_last, ranks))
    assert len(sizes) == steps * ranks
    assert ((sizes >= 1) & (sizes <= batch_size)).all()
    assert sizes.sum() == (steps * ranks * batch_size if drop_last else items)


@given(st.lists(st.integers(0, 9), max_size=20), st.integers(1, 30), st.integers(1, 4), st.booleans())
def test_budgets_hold(sizes, most_items, ranks, drop_last):
    greedy = []
    for size in sizes:
        if not greedy or sum(greedy[-1]) + size > 9 or len(greedy[-1]) == most_items:
            greedy.append([])
        greedy[-1].append(size)
    arguments, needed = ([(np.array(sizes, int), 9)], most_items, drop_last, ranks), -(-len(greedy) // ranks) * ranks
    if not drop_last and needed > len(sizes):
        with pytest.raises(ValueError, match="none empty"):
            cuts_by_budget(*arguments)
        return
    cuts = cuts_by_budget(*arguments)
    batches = [sizes[start:end] for start, end in pairwise(cuts)]
    assert len(batches) % ranks == 0
    assert all(0 < len(batch) <= most_items and sum(batch) <= 9 for batch in batches)
    if drop_last:
        assert batches == greedy[: len(batches)]
        assert len(greedy) - len(batches) <= ranks
    else:
        assert (len(batches), cuts[-1]) == (needed, len(sizes))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_interrupt_fork_memory_and_exit():
    result = run_python("-m", "tests.loading.faults")
    assert result.stdout.split() == ["interrupt", "fork", "memory", "exit", "outlived"]
    assert not result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_ranks_under_torchrun():
    assert torchrun(2, "-m", "tests.loading.ranks").count("checked") == 2
