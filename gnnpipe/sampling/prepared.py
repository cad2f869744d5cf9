"""A graph made ready for one call. Each kind of graph reads the arguments and wraps the layers in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import TracebackType
from typing import Generic, TypeVar

import torch
from torch import Tensor

from gnnpipe.kernels.pick.exclusion import make_exclusion
from gnnpipe.kernels.sample.layers import Layer, Rules
from gnnpipe.kernels.sample.view import Frontier, Types, View
from gnnpipe.sampling.arguments import Options, check_flag, check_generator
from gnnpipe.sampling.timeline import Past, Timed
from gnnpipe.topology import Topology

Result = TypeVar("Result")


class Prepared(ABC, Generic[Result]):
    """As a context, it names the cause of a kernel's failure: kernels only notice bad input."""

    view: View
    seeds: Tensor  # their ids, part by part
    sizes: list[int]  # of the parts
    past: Past | None = None

    def _prepare(
        self, topology: Topology, is_checked: bool, types: Types | None, options: Options, num_groups: int = 0
    ) -> None:
        """Makes the view. `self.seeds` holds nodes, and becomes ids."""
        device = topology.indices.device
        if device.type in ("mps", "meta", "xla"):
            raise ValueError(f"the graph is on {device}, which cannot sample; keep it on the CPU, and move the batches")
        check_generator(options.generator, device)
        self.options, self.replace = options, check_flag(options.replace, "replace")
        times, node_bits = None, max(topology.num_src - 1, 0).bit_length()
        if options.is_temporal():
            edges, nodes, seeds = self._times()
            self.past = Past(topology, edges, nodes, seeds, options)
            topology, times, num_groups = self.past.topology, self.past.times, max(len(self.seeds), 1)
            self.seeds = torch.add(self.seeds, self._seed_numbers(), alpha=1 << node_bits)
        excluded = None if options.exclude is None else self._excluded_ids()
        exclusion = None
        if excluded is not None and len(excluded):
            exclusion = make_exclusion(topology.indptr, topology.positions_of(excluded))
        self.topology = topology
        arrays = topology.indptr, topology.indices, topology.edge_ids
        threads = torch.get_num_threads() if device.type == "cpu" else 1
        self.view = View(*arrays, topology.num_src, is_checked, exclusion, types, times, num_groups, node_bits, threads)

    @abstractmethod
    def rules(self, fanouts: object) -> list[Rules]:
        """For each layer."""

    @abstractmethod
    def wrap(self, layers: Sequence[Layer], frontiers: Sequence[Frontier]) -> list[Result]:
        """The kernel's result, with the weights and edge data of the graph that it came from."""

    @abstractmethod
    def times_hold(self, past: Past, layers: Sequence[Layer], frontier: Frontier) -> bool:
        """`past.holds_for` the sampled edges, and the nodes of the last frontier."""

    @abstractmethod
    def _times(self) -> tuple[list[Timed], list[Timed], list[Timed]]:
        """Those of the edges, the nodes and the seeds."""

    @abstractmethod
    def _seed_numbers(self) -> Tensor:
        """Each seed's place among the seeds' times."""

    @abstractmethod
    def _excluded_ids(self) -> Tensor | None:
        """`exclude` as checked edge ids of the topology."""

    @abstractmethod
    def check_everything(self) -> None: ...

    def __enter__(self) -> View:
        return self.view

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, (torch.jit.Error, RuntimeError, ValueError, IndexError)):
            try:
                self.check_everything()
            except (ValueError, IndexError) as cause:
                raise cause from None
