"""The options of the built-in stores' methods, for editors and type checkers. They mean what the samplers' do."""

from typing import TypedDict

from torch import Generator

from gnnpipe.sampling.arguments import ArrayOrName, ByRelation, ByType, EdgeDir, SeedTimes, Window
from gnnpipe.sampling.routes import Metapath
from gnnpipe.tensors.inputs import ArrayLike


class _Timeless(TypedDict, total=False):
    exclude: ArrayLike | ByRelation | None
    edge_dir: EdgeDir
    generator: Generator | None


class LayerOptions(_Timeless, total=False):
    replace: bool
    prob: ArrayOrName | ByRelation | None


class Options(_Timeless, total=False):
    edge_time: ArrayOrName | ByRelation | None
    node_time: ArrayOrName | ByType | None
    seed_time: SeedTimes | None
    window: Window | None
    ties: bool


class BlockOptions(LayerOptions, Options, total=False):
    recent: bool


class SubgraphOptions(Options, total=False):
    hops: int
    walk_length: int
    metapath: Metapath | None


class _Walking(Options, total=False):
    prob: ArrayOrName | ByRelation | None
    metapath: Metapath | None


class WalkOptions(_Walking, total=False):
    restart_prob: float
    p: float
    q: float


class PinSageOptions(_Walking, total=False):
    num_walks: int
    length: int
    stop_prob: float
    stride: int
