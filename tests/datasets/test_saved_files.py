"""Folders as people save them: the clean result, or an error that names the file and the cause."""

import gzip
import shutil

import numpy as np
import pytest
import torch

from gnnpipe.datasets import read_ogb_graphs, read_ogb_hetero, read_ogb_links, read_ogb_nodes, read_tu
from tests.datasets.folders import OGB, OGB_NODES, TU, TYPED, write_ogb, write_tu


def contents(graph, splits=None):
    fields = {"ndata": graph.ndata, "edata": graph.edata, "gdata": graph.gdata, "splits": splits or {}}
    data = {(name, key): (x.dtype, x.nan_to_num(99).tolist()) for name in fields for key, x in fields[name].items()}
    return graph.edge_index.tolist(), graph.num_nodes, data


def read_changed(folder, layout, name, change):
    if layout == "tu":
        return contents(read_tu(write_tu(folder, **{name: change(TU[name])})))
    return contents(*read_ogb_graphs(write_ogb(folder, OGB | {name: change(OGB[name])}), add_reverse=True))


FILES = [("tu", name) for name in TU] + [("ogb", name) for name, text in OGB.items() if text]


@pytest.mark.parametrize(("layout", "name"), FILES)
def test_separators_change_nothing(tmp_path, layout, name):
    clean = read_changed(tmp_path, layout, name, str)
    for change in (
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", ",\r\n").replace(",", ";"),
        lambda text: text + "," * text.partition("\n")[0].count(",") + "\n",
    ):
        assert read_changed(tmp_path, layout, name, change) == clean


def with_header(text):
    return ",".join(map(str, range(text.partition("\n")[0].count(",") + 1))) + "\n" + text


def with_index(text):
    return "".join(f"{i},{line}\n" for i, line in enumerate(text.splitlines()))


@pytest.mark.parametrize(("layout", "name"), FILES)
@pytest.mark.parametrize(
    ("change", "cause"),
    [(with_header, "header=False"), (with_index, "index=False"), (lambda text: "a title\n" + text, "no header")],
)
def test_a_header_or_an_index_column_is_named(tmp_path, layout, name, change, cause):
    with pytest.raises(ValueError, match=rf"{name.rpartition('/')[2]}\.(txt|csv\.gz).*{cause}"):
        read_changed(tmp_path, layout, name, change)


def test_headers_on_all_splits(tmp_path):
    headed = {name: "0\n" + text for name, text in OGB_NODES.items() if name.startswith("split")}
    with pytest.raises(ValueError, match=r"0 is listed more than once.*header=False"):
        read_ogb_nodes(write_ogb(tmp_path, OGB_NODES | headed), add_reverse=False)


def test_headers_on_both_counts_of_a_set_without_labels(tmp_path):
    headed = {name: "0\n" + text for name, text in OGB.items() if "num-" in name}
    with pytest.raises(ValueError, match=r"num-node-list.*header=False"):
        read_ogb_graphs(write_ogb(tmp_path, OGB | headed | {"raw/graph-label": None}), add_reverse=False)


def test_a_first_column_that_counts_can_be_data(tmp_path):
    graphs = read_tu(write_tu(tmp_path, graph_attributes="0.0,5\n1,6\n2,7\n"))
    assert graphs.gdata["attributes"].tolist() == [[0, 5], [1, 6], [2, 7]]


@pytest.mark.parametrize("text", ["0,5\n1,05\n2,25\n", "0,5;1\n1,5;2\n2,5;3\n", '"0,5"\n"1,5"\n"2,5"\n'])
def test_decimal_commas_are_not_columns(tmp_path, text):
    with pytest.raises(ValueError, match=r"TOY_graph_attributes.txt.*decimal points"):
        read_tu(write_tu(tmp_path, graph_attributes=text.replace("0,5", "7,5")))


def test_thousands_points_are_not_decimals(tmp_path):
    with pytest.raises(ValueError, match=r"1\.200 between semicolons"):
        read_tu(write_tu(tmp_path, graph_attributes="7;1\n1.200;2\n5;3\n"))


def test_labels_from_another_set(tmp_path, data_dir):
    shutil.copytree(data_dir / "tu/MUTAG", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    shutil.copyfile(data_dir / "tu/PROTEINS/PROTEINS_graph_labels.txt", tmp_path / "MUTAG_graph_labels.txt")
    with pytest.raises(ValueError, match=r"graph_labels.txt has 1113 rows, .* 188 graphs .* another data set"):
        read_tu(tmp_path)


@pytest.mark.parametrize("suffix", [".csv", ".CSV", ".txt", ".tsv"])
def test_unpacked_files(tmp_path, suffix):
    clean = contents(*read_ogb_nodes(write_ogb(tmp_path, OGB_NODES), add_reverse=False))
    for path in sorted(tmp_path.rglob("*.gz")):
        path.with_suffix("").with_suffix(suffix).write_bytes(gzip.decompress(path.read_bytes()))
        assert contents(*read_ogb_nodes(tmp_path, add_reverse=False)) == clean
        path.unlink()
        assert contents(*read_ogb_nodes(tmp_path, add_reverse=False)) == clean


def test_a_file_is_never_passed_over(tmp_path):
    raw = write_ogb(tmp_path, OGB_NODES) / "raw"
    (raw / "node-feat.csv").write_text("9\n9\n9\n9\n")
    with pytest.raises(ValueError, match=r"node-feat.csv.gz'\], which differ"):
        read_ogb_nodes(tmp_path, add_reverse=False)
    (raw / "node-feat.csv").unlink()
    (raw / "node-feat.csv.gz").rename(raw / "node-feat.csv.zip")
    with pytest.raises(ValueError, match=r"node-feat.csv.zip cannot be read"):
        read_ogb_nodes(tmp_path, add_reverse=False)


@pytest.mark.parametrize(
    ("name", "cell", "value", "dtype"),
    [
        ("edge_time", "1700000001.0", 1700000001, torch.float64),
        ("edge_time", "1.700000001250000000e+09", 1700000001.25, torch.float64),
        ("edge_time", "86400.001", 86400.001, torch.float64),
        ("edge_time", "1700000001000000001.0", 1700000001000000001, torch.int64),
        ("edge_time", f"{2**63 - 1}", 2**63 - 1, torch.int64),
        ("edge_time", "0.1", np.float32(0.1), torch.float32),
        ("edge-feat", "16777217.0", 16777217, torch.float64),
        ("edge-feat", "1e300", 1e300, torch.float64),
        ("edge-feat", "-1.7380000000000002", np.float32(-1.738), torch.float32),
    ],
)
def test_values_keep_their_precision(tmp_path, name, cell, value, dtype):
    graph, _ = read_ogb_nodes(write_ogb(tmp_path, OGB_NODES | {f"raw/{name}": f"2\n{cell}\n3\n"}), add_reverse=False)
    column = graph.edata["time" if name == "edge_time" else "x"].view(-1)
    assert (column.dtype, column.tolist()) == (dtype, [2, value, 3])


def test_times_among_tu_attributes(tmp_path):
    graphs = read_tu(write_tu(tmp_path, graph_attributes="1700000001\n1700000002\n1700000003\n"))
    assert graphs.gdata["attributes"].tolist() == [[1700000001], [1700000002], [1700000003]]
    with pytest.raises(ValueError, match="1700000001000000001, which float64 would round"):
        read_tu(write_tu(tmp_path, graph_attributes="0.5, 1700000001000000001\n" * 3))


def test_ragged_labels_can_be_left_out(tmp_path):
    write_tu(tmp_path, node_labels="0, 1\n0, 0, 7, 1\n0, 1\n0, 1\n0, 0\n")
    with pytest.raises(ValueError, match=r"TOY_node_labels.txt .* pass skip=\['node_labels'\]"):
        read_tu(tmp_path)
    graphs = read_tu(tmp_path, skip=["node_labels"])
    assert (list(graphs.ndata), graphs.gdata["y"].tolist()) == ([], [1, 0, 1])
    with pytest.raises(ValueError, match="skip must be a list"):
        read_tu(tmp_path, skip="node_labels")


def test_extra_files_never_replace_features_or_labels(tmp_path):
    extras = {"raw/node_x": "7\n7\n7\n7\n", "raw/species": "9\n9\n3\n3\n"}
    ndata = read_ogb_nodes(write_ogb(tmp_path, OGB_NODES | extras), add_reverse=False)[0].ndata
    assert [ndata[key].view(-1).tolist() for key in ("x", "node_x", "species")] == [
        [1, 2.5, 3, 4],
        [7, 7, 7, 7],
        [9, 9, 3, 3],
    ]


def test_the_default_device_changes_nothing(tmp_path):
    graphs, nodes, typed = (write_ogb(tmp_path / str(i), files) for i, files in enumerate([OGB, OGB_NODES, TYPED]))
    links = write_ogb(tmp_path / "links", {name: text for name, text in OGB_NODES.items() if name.startswith("raw")})
    (links / "split/time").mkdir(parents=True)
    for part in ("train", "valid", "test"):
        torch.save({"edge": torch.tensor([[0, 1]])}, links / f"split/time/{part}.pt")

    def read():
        return [
            (read_tu(write_tu(tmp_path)),),
            read_ogb_graphs(graphs, add_reverse=True),
            read_ogb_nodes(nodes, add_reverse=True),
            read_ogb_links(links, add_reverse=True),
            read_ogb_hetero(typed),
        ]

    def summary(results):
        *plain, (graph, splits), (hetero, _) = results
        edges = hetero["writes"].edge_index.tolist()
        return [contents(*result) for result in plain], contents(graph, splits["test"]), edges

    with torch.device("meta"):
        results = read()
    assert summary(results) == summary(read())


def test_a_table_without_a_suffix_is_not_passed_over(tmp_path):
    for name, text in {"T_A.txt": "1, 2", "T_graph_indicator.txt": "1\n1", "T_node_labels": "0\n1"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match="T_node_labels cannot be read"):
        read_tu(tmp_path)
