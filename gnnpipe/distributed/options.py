"""The options of the built-in stores' methods, for editors and type checkers. They mean what the samplers' do."""

from typing import TypedDict

from torch import Generator

from gnnpipe.sampling.arguments import EdgeDir, Window
from gnnpipe.tensors.inputs import ArrayLike


class _Options(TypedDict, total=False):
    exclude: ArrayLike | None
    edge_dir: EdgeDir
    generator: Generator | None


class _Weighted(_Options, total=False):
    prob: ArrayLike | str | None


class LayerOptions(_Weighted, total=False):
    replace: bool


class LaborOptions(_Options, total=False):
    edge_time: ArrayLike | str | None
    node_time: ArrayLike | str | None
    seed_time: ArrayLike | str | None
    window: Window | None
    ties: bool


class BlockOptions(LayerOptions, LaborOptions, total=False):
    recent: bool


class WalkOptions(_Weighted, total=False):
    restart_prob: float


class PinSageOptions(_Weighted, total=False):
    num_walks: int
    length: int
    stop_prob: float
    stride: int
