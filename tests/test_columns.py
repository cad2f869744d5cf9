"""Dates, strings, rows of unequal shapes and sparse features as data."""

import copy
import datetime
import pickle

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import Graph
from gnnpipe.columns import Ragged, Strings, as_column, is_dense, join_rows, take_rows

pd = pytest.importorskip("pandas")

DAY = 86_400 * 10**9
DAYS = pd.Series(pd.to_datetime(["2023-12-13", "2023-12-14"]))
DATES = {
    **{unit: DAYS.to_numpy().astype(f"datetime64[{unit}]") for unit in ("D", "s", "ms", "us", "ns")},
    "column": DAYS,
    "index": pd.DatetimeIndex(DAYS),
    "zoned column": DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "categories": DAYS.astype("category"),
    "Timestamps": list(DAYS),
    "zoned Timestamps": list(DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "datetimes": [day.to_pydatetime() for day in DAYS],
    "dates": [day.date() for day in DAYS],
    "datetime64s": list(DAYS.to_numpy()),
}


@pytest.mark.parametrize("form", DATES)
def test_dates_are_nanoseconds_as_data_and_as_times(form):
    dates = DATES[form]
    g = Graph.from_edges([1, 2], [0, 0], edata={"t": dates}, gdata={"t": dates[0]})
    assert (g.edata["t"].tolist(), g.gdata["t"].tolist()) == ([19704 * DAY, 19705 * DAY], 19704 * DAY)
    for edge_time in (dates, g.edata["t"]):
        assert gnnpipe.sample_blocks(g, [0], [-1], edge_time=edge_time, seed_time=dates[1])[0].edge_ids.tolist() == [0]


def test_dates_keep_every_nanosecond_and_durations_share_their_unit():
    assert as_column([pd.Timestamp(-1), pd.Timestamp(1001, tz="UTC")], "t").tolist() == [-1, 1001]
    assert as_column(DAYS - DAYS[0], "t").tolist() == [0, DAY]


def test_numbers_in_another_unit_never_meet_dates():
    g = Graph.from_edges([1, 2], [0, 0])
    with pytest.raises(TypeError, match="unit is unknown"):
        gnnpipe.sample_blocks(g, [0], [-1], edge_time=DATES["us"].astype("int64"), seed_time=DAYS[1])


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (pd.Series([DAYS[0], None]), ValueError, r"\['x'\]\[1\] is NaT"),
        ([DAYS[0], pd.NaT], ValueError, r"\[1\] is NaT"),
        ([DAYS[0], None], ValueError, r"\[1\] is None"),
        ([datetime.date(9999, 1, 1)] * 2, ValueError, "cannot hold"),
        (np.array(["9999-01-01"] * 2, "datetime64[D]"), ValueError, "cannot hold"),
        (pd.Series(["a", None]), TypeError, r"\['x'\]\[1\] is (nan|None) among strings"),
        (["a", 1], TypeError, r"\[1\] is 1 among strings"),
        ("ab", TypeError, r"ndata\['x'\]"),
        (["a"], ValueError, "2 nodes"),
        ([[1], [1, 2]], TypeError, r"ndata\['x'\]"),
        (torch.ones(2).to_sparse(), ValueError, "must be a matrix"),
    ],
)
def test_bad_columns(value, error, message):
    with pytest.raises(error, match=message):
        Graph.from_edges([0], [1], 2, ndata={"x": value})


def listed(column):
    if isinstance(column, Strings):
        return column.tolist()
    return [row.tolist() for row in (column if isinstance(column, Ragged) else column.to_dense())]


NAMES = ["al", "", "zoë\0"]
MATRIX = [[0.0, 2.0], [0.0, 0.0], [3.0, 4.0]]
SHAPES = [[[1, 2]], [[3], [4]], [[5]]]
COLUMNS = {
    "list of strings": (lambda: NAMES, NAMES),
    "array of strings": (lambda: np.array(["a", "bc", ""]), ["a", "bc", ""]),
    "pandas strings": (lambda: pd.Series(NAMES, index=[5, 1, 0]), NAMES),
    "pandas categories": (lambda: pd.Series(NAMES, dtype="category"), NAMES),
    "lists": (lambda: Ragged([[1, 2], [], [3]]), [[1, 2], [], [3]]),
    "matrices": (lambda: Ragged(SHAPES), SHAPES),
    "coo": (lambda: torch.tensor(MATRIX).to_sparse(), MATRIX),
    "csr": (lambda: torch.tensor(MATRIX).to_sparse_csr(), MATRIX),
    "csc": (lambda: torch.tensor(MATRIX).to_sparse_csc(), MATRIX),
    "scipy": (lambda: pytest.importorskip("scipy.sparse").coo_matrix(MATRIX), MATRIX),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_columns_are_gathered_joined_and_copied(form):
    make, rows = COLUMNS[form]
    g = Graph.from_edges([0], [1], ndata={"x": make()})
    column = g.ndata["x"]
    assert (g.num_nodes, listed(column), is_dense(column)) == (3, rows, False)
    for ids in ([2, 1, 2, 0], []):
        taken = take_rows(column, torch.tensor(ids, dtype=torch.int32))
        assert (listed(taken), is_dense(taken)) == ([rows[i] for i in ids], False)
        assert listed(join_rows([taken, column])) == [rows[i] for i in ids] + rows
    for clone in (copy.deepcopy(g), pickle.loads(pickle.dumps(g)), g.moved(torch.clone)):
        assert listed(clone.ndata["x"]) == rows


def test_indexing_rows():
    names = Strings(NAMES)
    assert (names[-1], names[torch.tensor(0)], list(names[1:])) == (NAMES[2], "al", NAMES[1:])
    assert names[[True, False, False]].tolist() == ["al"]
    assert np.asarray(names).tolist() == NAMES
    for index in (3, [-1]):
        with pytest.raises(IndexError):
            names[index]
    with pytest.raises(ValueError, match=r"rows\[1\] is torch.float32"):
        Ragged([[1], [1.5]])


def test_sparse_rows_of_any_width_train_a_layer():
    wide = torch.sparse_coo_tensor([[0, 2], [5, 10**12]], [2.0, 3.0], (3, 10**12 + 1), check_invariants=True)
    assert take_rows(as_column(wide, "x"), torch.tensor([2])).col_indices().tolist() == [10**12]
    layer = torch.nn.Linear(2, 1)
    layer(take_rows(as_column(torch.tensor(MATRIX).to_sparse(), "x"), torch.tensor([2, 0]))).sum().backward()
    assert layer.weight.grad.tolist() == [[3, 6]]


def node_column(value):
    return gnnpipe.Graph.from_edges([0], [1], ndata={"a": value}).ndata["a"]


def test_a_list_of_float_times_keeps_its_digits():
    assert node_column([1700000001.0, 1700000002.5]).tolist() == [1700000001.0, 1700000002.5]
    for small_or_features in ([0.1, float("inf")], [[1700000001.0], [0.5]]):
        assert node_column(small_or_features).dtype == torch.float32


def test_strings_compare_row_by_row():
    names = node_column(["al", "bo"])
    assert torch.arange(2)[names == "bo"].tolist() == [1]
    assert (names != ["al", "cy"]).tolist() == (names == names[[1, 1]]).tolist() == [False, True]


def test_python_durations_are_nanoseconds():
    assert node_column([datetime.timedelta(1), datetime.timedelta(microseconds=-1)]).tolist() == [86400 * 10**9, -1000]


def test_what_pandas_holds_as_objects():
    assert node_column(pd.Series([np.ones(2), np.zeros(2)])).tolist() == [[1, 1], [0, 0]]
    assert node_column(pd.DataFrame({"dummy": [True, False], "size": [0.5, 2]})).tolist() == [[1, 0.5], [0, 2]]
    assert node_column([pd.Timedelta(-1), pd.Timedelta(1001)]).tolist() == [-1, 1001]
    assert node_column([pd.Timestamp(-1), pd.Timestamp(1001, tz="Asia/Tokyo")]).tolist() == [-1, 1001]
    for bad in (pd.Series([[1], [1, 2]]), pd.Series([True, None], dtype="boolean")):
        with pytest.raises(TypeError, match=r"ndata\['a'\]"):
            node_column(bad)
