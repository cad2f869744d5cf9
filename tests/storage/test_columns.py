"""What format 2 adds: strings, rows of unequal shapes, sparse data and known reverse relations."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import Graph, HeteroGraph
from gnnpipe.columns import Ragged, Strings
from gnnpipe.transforms import relabel
from tests.distributed.common import as_lists, with_columns
from tests.storage.test_storage import array_file, round_trip

FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "format-2"
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought by", "user")


def everything():
    """What the fixture holds."""
    edges = {BUYS: ([1, 0], [0, 0]), BOUGHT: ([0, 0], [1, 0])}
    shop = HeteroGraph.from_edges(edges, ndata={"user": {"name": ["al", "bø"]}})
    shop = HeteroGraph.from_relations(dict(shop.relations), dict(shop.num_nodes), shop.ndata, reverse_of={BUYS: BOUGHT})
    packed = gnnpipe.batch([Graph.from_edges([0], [1])] * 3)
    packed.gdata["name"] = ["a", "", "ç"]
    packed.gdata["tags"] = Ragged([[4, 1], [], [7]])
    return {"graph": with_columns(Graph.from_edges([2, 0], [1, 1], gdata={"name": "g"})), "batch": packed, "shop": shop}


def assert_is_everything(loaded):
    expected = everything()
    for kind in ("ndata", "edata"):
        found, wanted = (getattr(each["graph"], kind) for each in (loaded, expected))
        assert {name: as_lists(rows) for name, rows in found.items()} == {n: as_lists(r) for n, r in wanted.items()}
    assert loaded["graph"].gdata == {"name": "g"}
    assert loaded["batch"].gdata["name"].tolist() == ["a", "", "ç"]
    assert [row.tolist() for row in loaded["batch"].gdata["tags"]] == [[4, 1], [], [7]]
    assert loaded["shop"].ndata["user"]["name"].tolist() == ["al", "bø"]
    assert loaded["shop"].reverse_of == {BUYS: BOUGHT}


def test_they_come_back(tmp_path):
    assert_is_everything(round_trip(everything(), tmp_path))


def test_a_typed_batch_knows_its_reverse_relations(tmp_path):
    loaded = round_trip(gnnpipe.batch([everything()["shop"]] * 2), tmp_path)
    assert loaded.reverse_of == loaded[1].reverse_of == {BUYS: BOUGHT}
    assert loaded[1].ndata["user"]["name"].tolist() == ["al", "bø"]


def test_format_2_still_opens():
    assert json.loads((FORMAT_2 / "gnnpipe.json").read_text())["gnnpipe_format"] == 2
    assert_is_everything(gnnpipe.load(FORMAT_2, check=True))


def test_arrays_are_read_as_a_graphs_data_is(tmp_path):
    names = ["b", "", "a"]
    data = {"list": names, "text": np.array(names), "objects": np.array(names, object), "none": Strings([])}
    loaded = round_trip(data | {"day": np.array([1], "M8[D]"), "unsigned": np.ones(1, np.uint64)}, tmp_path)
    assert [loaded[key].tolist() for key in data] == [names, names, names, []]
    assert (loaded["day"].tolist(), loaded["unsigned"].dtype) == ([86_400 * 10**9], torch.uint64)


@pytest.mark.parametrize("column", [["bo", "al", "cy"], np.array(["bo", "al", "cy"]), [70, -3, 2**62]])
def test_an_id_mapping_numbers_the_same_once_loaded(column, tmp_path):
    nodes, ids = relabel(column)
    loaded = round_trip({"graph": Graph.from_edges(nodes, nodes, ndata={"id": ids}), "ids": ids}, tmp_path)
    for mapping in (loaded["graph"].ndata["id"], loaded["ids"]):
        assert relabel(column[1:], ids=mapping, extend=False)[0].equal(nodes[1:])


@pytest.mark.parametrize(("word", "value"), [("name-ptr", 99), ("tags-ptr", -1), ("words-indices", 5)])
def test_damage_raises(word, value, tmp_path):
    gnnpipe.save(everything()["graph"], tmp_path)
    np.load(array_file(tmp_path, f"ndata-{word}"), mmap_mode="r+")[1] = value
    with pytest.raises(ValueError, match="is damaged"):
        gnnpipe.load(tmp_path)
