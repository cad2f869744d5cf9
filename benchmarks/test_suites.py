"""Our side of every suite's cases, under pytest-benchmark."""

import itertools
from contextlib import closing

import pytest
import torch

from benchmarks.suite import OURS, cases_of, in_running_order, release, suite_names

ENTRIES = [
    pytest.param((suite, case.data), case, contender, id=f"{suite}: {case.name}: {contender.name}")
    for suite in suite_names()
    for case in in_running_order(cases_of(suite))
    for contender in case.contenders
    if contender.environment == OURS and not case.slow
]


@pytest.fixture(scope="module")
def loaded():
    """The key of the data that is held now."""
    threads, key = torch.get_num_threads(), []
    yield key
    release()
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("data", "case", "contender"), ENTRIES)
def test_speed(benchmark, loaded, data, case, contender):
    if not case.available:
        pytest.skip("needs GNNPIPE_DATA")
    if loaded != [data]:
        release()
        loaded[:] = [data]
    torch.set_num_threads(case.threads)
    numbers = itertools.count()
    with closing(contender.setup(**case.params)) as job:
        benchmark.group = case.name
        result = benchmark.pedantic(
            job.call, setup=lambda: ((job.draw(next(numbers)),), {}), warmup_rounds=3, rounds=10
        )
        work = job.work(result)
    benchmark.extra_info.update(work)
    assert max(work.values()) > 0
