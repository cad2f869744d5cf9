"""A store whose data is split over the ranks of `torch.distributed`."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Generator, Tensor

from gnnpipe.block import Block, Neighbors
from gnnpipe.columns import is_dense, take_rows
from gnnpipe.distributed.partitioned.exchange import Exchange, Questions
from gnnpipe.distributed.partitioned.shards import Ownership
from gnnpipe.graph import Graph
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.ragged import concatenate_ranges, narrowest, pointers, row_of_entries, row_slices
from gnnpipe.kernels.sample.layers import Found, take_run
from gnnpipe.kernels.sample.view import plain_view
from gnnpipe.sampling.arguments import as_fanout, as_fanouts, check_flag, check_generator
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.neighbors import to_block
from gnnpipe.sampling.stores import layer_by_layer, named_data, store_seeds
from gnnpipe.storage.folders import Folder
from gnnpipe.storage.objects import load
from gnnpipe.tensors.inputs import ArrayLike, as_ids, as_tensor, check_range

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gnnpipe.distributed.options import BlockOptions, LayerOptions

_CPU = torch.device("cpu")


class PartitionedStore:
    """This rank's shard of what `partition` wrote, and through the other ranks, the whole graph.

    Every rank must open it, and then make the same calls in the same order, each with ids of its own.
    A rank that waits `timeout` seconds for another raises a ConnectionError; at once, if that one has died.
    """

    collective = True

    def __init__(self, folder: Folder, timeout: float = 120) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise ValueError("a PartitionedStore needs a process group; call torch.distributed.init_process_group")
        self._exchange = exchange = Exchange(timeout)
        shard = _open(Path(folder), f"rank-{exchange.rank}")
        self._ownership = Ownership(**shard["ownership"])
        if (shard["rank"], self._ownership.num_ranks) != (exchange.rank, exchange.num_ranks):
            raise ValueError(
                f"this is rank {exchange.rank} of {exchange.num_ranks}, but its shard in {folder} is that of rank "
                f"{shard['rank']} of {self._ownership.num_ranks}; start as many ranks, or partition again"
            )
        self.num_nodes, self.num_edges = self._ownership.num_nodes, int(shard["num_edges"])
        self.gdata: dict[str, Tensor] = shard["gdata"]
        self._ndata: dict[str, Tensor] = shard["ndata"]
        self._edges: dict[str, Any] = shard["edges"]
        self.graph: Graph | None = None  # all edges, without node data, where the topology is replicated
        if self._edges is None:
            replica = _open(Path(folder), "topology")
            if replica["partition"] != shard["partition"]:
                raise ValueError(f"the topology and the shard in {folder} are of different partitions; copy both again")
            self.graph = replica["graph"]
        with exchange.turn():
            exchange.ask(f"partition {shard['partition']}", torch.empty(0, device=_CPU), [0] * exchange.num_ranks)

    @property
    def counts(self) -> dict[str, int]:
        """The collectives that this rank has taken part in, and the bytes that it has sent to others."""
        return dict(self._exchange.counts)

    def fetch_features(self, name: str, nodes: ArrayLike) -> Tensor:
        """A row of the named node data for each of `nodes`."""
        table, nodes = named_data(self._ndata, name, "fetch_features"), self._nodes(nodes, "nodes")
        with self._exchange.turn():
            asked, place = self._ask_owners(f"the rows of {name!r}", nodes)
            rows = self._exchange.swap(take_rows(table, asked.ids), asked.received, asked.sent)
        return take_rows(rows, place)

    def sample_multilayer_neighbors(
        self, seeds: ArrayLike, fanouts: Sequence[int], **options: "Unpack[BlockOptions]"
    ) -> list[Block]:
        """With a sharded topology, the options are `replace`, `exclude`, `generator`, and `prob` as a name."""
        return self._sample(seeds, fanouts, dict(options), with_edata=True)

    def sample_neighbors(self, seeds: ArrayLike, fanout: int, **options: "Unpack[LayerOptions]") -> Neighbors:
        """What `sample_neighbors` returns."""
        (block,) = self._sample(seeds, [as_fanout(fanout)], dict(options), with_edata=False)
        src, row = block.edge_index
        return Neighbors(block.src_nodes.index_select(0, src), row, block.edge_ids, block.weight)

    def _sample(
        self, seeds: ArrayLike, fanouts: Sequence[int], options: dict[str, Any], with_edata: bool
    ) -> list[Block]:
        seeds = self._nodes(seeds, "seeds")
        if self.graph is not None:
            return sample_blocks(self.graph, seeds, fanouts, **options)
        replace = check_flag(options.pop("replace", False), "replace")
        prob, exclude, generator = (options.pop(name, None) for name in ("prob", "exclude", "generator"))
        if options.get("edge_dir") == "in":
            del options["edge_dir"]
        if options or not isinstance(prob, (str, type(None))):
            raise TypeError(
                f"a sharded topology cannot sample with this {next(iter(options), 'prob')}; it takes replace, exclude, "
                "generator, and prob as the name of edge data. A replicated topology takes every option"
            )
        fanouts = as_fanouts(fanouts, replace)
        check_generator(generator, _CPU)
        weights = None if prob is None else named_data(self._edges["edata"], prob, "prob")
        if weights is not None and (not is_dense(weights) or weights.dim() != 1 or weights.is_complex()):
            raise ValueError(f"prob names {prob!r}, which does not hold one real number per edge")
        if exclude is not None:
            exclude = as_ids(exclude, "exclude", _CPU, mask_of=self.num_edges)
            check_range(exclude, "exclude", self.num_edges, "edges")
        edata = self._edges["edata"] if with_edata else {}
        purpose = f"{'blocks' if with_edata else 'neighbours'} with fanouts={fanouts}, replace={replace}, prob={prob!r}"
        with self._exchange.turn():
            excluded = [None] * self._exchange.num_ranks if exclude is None else self._share_excluded(exclude)
            sample_layer = partial(self._sample_layer, purpose, replace, weights, excluded, edata, generator)
            return layer_by_layer(sample_layer, seeds, fanouts)

    def _nodes(self, nodes: ArrayLike, name: str) -> Tensor:
        checked: Tensor = store_seeds(self, as_tensor(nodes, name, _CPU), name)
        return checked

    def _ask_owners(self, purpose: str, nodes: Tensor, notes: Sequence[int] = ()) -> tuple[Questions, Tensor]:
        """Sends each node to its owner. Also returns where each node's answer will be."""
        owner, rows = self._ownership.locate(nodes)
        order = owner.to(torch.int16 if self._exchange.num_ranks < 2**15 else torch.int32).argsort(stable=True)
        sent = owner.bincount(minlength=self._exchange.num_ranks).tolist()
        ids = narrowest(rows.index_select(0, order), self.num_nodes)
        place = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=_CPU))
        return self._exchange.ask(purpose, ids, sent, notes), place

    def _sample_layer(
        self,
        purpose: str,
        replace: bool,
        prob: Tensor | None,
        excluded: Sequence[Tensor | None],
        edata: dict[str, Tensor],
        generator: Generator | None,
        seeds: Tensor,
        fanout: int,
    ) -> Block:
        """A node's edges are all with its owner, so the owner draws them just as a local sampler would."""
        exchange, edges = self._exchange, self._edges
        # Owners draw under the asking rank's seeds, so that its batch depends on its generator alone.
        streams = torch.randint(2**62, [exchange.num_ranks * (fanout > 0)], generator=generator, device=_CPU).tolist()
        asked, place = self._ask_owners(purpose, seeds, streams)
        requests = zip(asked.ids.split(asked.received), excluded, asked.notes, strict=True)
        rule = Rule(fanout, replace, False, None if prob is None else Weights(prob, None, 0))
        ptrs, picks, found, degrees = zip(*(self._pick(*request, rule) for request in requests), strict=True)
        per_row = torch.stack([torch.cat([ptr.diff() for ptr in ptrs]), torch.cat(degrees)], 1)
        count, degree = exchange.swap(narrowest(per_row, max(self.num_edges, fanout)), asked.received, asked.sent).t()
        positions = torch.cat(picks)
        weight = [] if edges["weight"] is None else [edges["weight"]]
        tables = [edges["edge_ids"], *edata.values(), *weight]
        src, *columns = exchange.swap_columns(
            [torch.cat(found).to(edges["indices"].dtype), *(take_rows(table, positions) for table in tables)],
            [len(pick) for pick in picks],
            [int(part.sum()) for part in count.split(asked.sent)],
        )
        check_range(src, "a damaged shard's indices", self.num_nodes)
        check_range(columns[0], "a damaged shard's edge_ids", self.num_edges, "edges")
        indptr, entries = concatenate_ranges(*row_slices(pointers(count), place))
        ones = torch.ones(len(src), device=_CPU)
        # With its place in the answer as each edge's id, the block says how to order the other columns.
        local = to_block(
            Neighbors(src.index_select(0, entries), row_of_entries(indptr, len(src)), entries, ones), seeds
        )
        edge_ids, *data = (take_rows(column, local.edge_ids) for column in columns)
        nodes = local.src_nodes, local.dst_nodes
        block = Block(local.indptr, local.indices, *nodes, edge_ids.long(), data.pop() if weight else None)
        block.edata.update(zip(edata, data, strict=True))
        block.degrees = degree.index_select(0, place) if prob is None else None
        return block

    def _pick(self, rows: Tensor, excluded: Tensor | None, stream: int, rule: Rule) -> Found:
        view = plain_view(self._edges["indptr"], self._edges["indices"], None, self.num_nodes, True, excluded)
        try:
            return compiled(take_run)(view, (rows, None, 0, stream), rule, None)
        except (torch.jit.Error, ValueError):
            prob = None if rule.weights is None else rule.weights.prob
            if prob is not None and not bool((prob.isfinite() & (prob >= 0)).all()):
                raise ValueError(
                    "prob names weights that are negative or not finite; fix them and partition again"
                ) from None
            raise

    def _share_excluded(self, edge_ids: Tensor) -> list[Tensor | None]:
        """Where this shard holds the edges that each rank excludes. An id does not tell its owner, so all get it."""
        ranks = self._exchange.num_ranks
        asked = self._exchange.ask("an exclusion", edge_ids.long().repeat(ranks), [len(edge_ids)] * ranks)
        ascending, order = self._ids_in_order
        found: list[Tensor | None] = []
        for ids in asked.ids.to(ascending.dtype).split(asked.received):
            at = torch.searchsorted(ascending, ids)
            at = at[at < torch.searchsorted(ascending, ids, right=True)]
            found.append(None if len(at) == 0 else at if order is None else order[at].long())
        return found

    @cached_property
    def _ids_in_order(self) -> tuple[Tensor, Tensor | None]:
        edge_ids: Tensor = self._edges["edge_ids"]
        if self._edges["ids_ascend"]:
            return edge_ids, None
        ascending, order = edge_ids.sort()
        return ascending, narrowest(order, len(order))

    def __repr__(self) -> str:
        where = f"rank={self._exchange.rank}, topology={'sharded' if self.graph is None else 'replicated'!r}"
        return f"PartitionedStore({where}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def _open(folder: Path, name: str) -> dict[str, Any]:
    if not (folder / name).exists():
        raise FileNotFoundError(f"{folder} has no {name}; run `gnnpipe partition` for this many ranks, or copy it here")
    part = load(folder / name)
    if not isinstance(part, dict) or "partition" not in part:
        raise ValueError(f"{folder / name} was not written by `gnnpipe partition`")
    return part
