"""Small data sets, as text by file name."""

import gzip

TU = {
    "A": "4, 2\n1, 3\n3, 1\n1, 3\n",
    "graph_indicator": "1\n3\n1\n3\n3\n",
    "graph_labels": "1\n-1\n1\n",
    "node_labels": "10\n20\n30\n40\n50\n",
    "edge_attributes": "0.5, 1\n2, 3\n4, 5\n6, 7\n",
}
OGB = {
    "raw/edge": "0,1\n2,1\n1,0\n",
    "raw/num-node-list": "3\n1\n2\n",
    "raw/num-edge-list": "2\n0\n1\n",
    "raw/node-feat": "1\n2\n3\n4\n5\n6\n",
    "raw/edge-feat": "1.0\n2.0\n3.0\n",
    "raw/graph-label": "1,\n,0\n0,1\n",
    "split/scaffold/train": "2\n0\n",
    "split/scaffold/valid": "",
    "split/scaffold/test": "1\n",
}
OGB_NODES = {
    **OGB,
    "raw/num-node-list": "4\n",
    "raw/num-edge-list": "3\n",
    "raw/node-feat": "1\n2.5\n3\n4\n",
    "raw/node_time": f"{2**60 + 1}\n2\n3\n4\n",
    "raw/node-label": "0\n1\n1\n0\n",
    "raw/graph-label": None,
}
TYPED = {
    "raw/num-node-dict": "paper,author\n3,2\n",
    "raw/triplet-type-list": "paper,cites,paper\nauthor,writes,paper\n",
    "raw/relations/paper___cites___paper/edge": "2,0\n0,0\n0,2\n",
    "raw/relations/paper___cites___paper/num-edge-list": "3\n",
    "raw/relations/paper___cites___paper/edge_reltype": "0\n0\n0\n",
    "raw/relations/author___writes___paper/edge": "1,2\n0,1\n",
    "raw/relations/author___writes___paper/num-edge-list": "2\n",
    "raw/relations/author___writes___paper/edge_reltype": "1\n1\n",
    "raw/node-feat/paper/node-feat": "0.5,1\n2,3\n4,5\n",
    "raw/node-feat/paper/node_year": "2017\n2019\n2018\n",
    "raw/nodetype-has-label": "author,paper\nFalse,True\n",
    "raw/node-label/paper/node-label": "4\n0\n4\n",
    "split/time/nodetype-has-split": "author,paper\nFalse,True\n",
    "split/time/paper/train": "0\n",
    "split/time/paper/valid": "2\n",
    "split/time/paper/test": "1\n",
}


def write_tu(folder, spell=lambda text: text, **changes):
    for name, text in {**TU, **changes}.items():
        if text is not None:
            (folder / f"TOY_{name}.txt").write_bytes(spell(text).encode())
    return folder


def write_ogb(folder, files):
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return folder
