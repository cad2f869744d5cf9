"""The input nodes and links of PyG's loaders, in each way that it lets users name them, checked."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnnpipe.interop.pyg.stores import PLAIN, EdgeKey, NodeKey, as_edge_index, count_nodes, label, read_edges, stores_of
from gnnpipe.tensors.inputs import CPU, ArrayLike, as_ids, as_tensor, check_range, check_rows


def node_inputs(data: Data | HeteroData, given: object) -> tuple[NodeKey, Tensor, Tensor | None]:
    """The node type and the ids; and the ids again if they were a mask, as they are then PyG's `input_id`."""
    num_nodes, kind = count_nodes(*stores_of(data, "data"), "data"), None
    if None not in num_nodes:
        pair = (given, None) if isinstance(given, str) else given
        if not (
            isinstance(pair, (tuple, list)) and len(pair) == 2 and isinstance(pair[0], str) and pair[0] in num_nodes
        ):
            raise ValueError(
                f"input_nodes must be a node type or a pair (type, ids); data's types are {list(num_nodes)}"
            )
        kind, given = pair
    given = torch.arange(num_nodes[kind], device=CPU) if given is None else as_tensor(given, "input_nodes")
    ids = as_ids(given, "input_nodes", mask_of=num_nodes[kind]).to(CPU, torch.int64, copy=True)
    check_range(ids, "input_nodes", num_nodes[kind])
    return kind, ids, ids if given.dtype == torch.bool else None


def link_inputs(data: Data | HeteroData, given: Any) -> tuple[EdgeKey | None, Tensor]:
    """The relation, if `data` has types, and its labelled pairs: by default, all of its edges."""
    node_stores, edge_stores = stores_of(data, "data")
    num_nodes, relation = count_nodes(node_stores, edge_stores, "data"), PLAIN
    if PLAIN not in edge_stores:
        is_pair = isinstance(given, (tuple, list)) and len(given) == 2 and not isinstance(given[0], str)
        name, given = given if is_pair else (given, None)
        relation = _find_relation(name, list(edge_stores))
        if not ({relation[0], relation[2]} <= num_nodes.keys() and (given is not None or relation in edge_stores)):
            raise ValueError(
                "edge_label_index must be an edge type or a pair (edge type, [2, num_edges] tensor); "
                f"data's edge types are {list(edge_stores)}"
            )
    if given is None:
        given = read_edges(edge_stores[relation], label("data", relation))[0]
    pairs = as_edge_index(given, "edge_label_index").to(CPU, torch.int64)
    for end in (0, 1):
        check_range(pairs[end], f"edge_label_index[{end}]", num_nodes[relation[2 * end]])
    return None if relation == PLAIN else relation, pairs


def _find_relation(name: object, relations: list[EdgeKey]) -> EdgeKey:
    """PyG takes three parts, or two ends: of the one relation between them, or else of one named "to"."""
    if not (isinstance(name, (tuple, list)) and len(name) in (2, 3) and all(isinstance(part, str) for part in name)):
        return PLAIN
    matches = [tuple(name)] if len(name) == 3 else [each for each in relations if each[::2] == tuple(name)]
    return matches[0] if len(matches) == 1 else (name[0], "to", name[1])


def per_input(value: ArrayLike, name: str, count: int) -> Tensor:
    values = as_tensor(value, name)
    check_rows(values, name, count, "inputs")
    return values


class ClassLabels:
    """Labels that count from 0, which PyG raises by one to leave 0 to the negatives. A raised copy would go stale."""

    def __init__(self, labels: Tensor) -> None:
        self._labels = labels

    def __getitem__(self, index: Tensor) -> Tensor:
        return self._labels[index] + 1
