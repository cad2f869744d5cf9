"""The options of the built-in stores' methods, for editors and type checkers. They mean what the samplers' do."""

from typing import Literal, TypedDict

from torch import Generator

from gnnpipe.tensors.inputs import ArrayLike


class LaborOptions(TypedDict, total=False):
    exclude: ArrayLike | None
    edge_dir: Literal["in", "out"]
    generator: Generator | None


class _Weighted(LaborOptions, total=False):
    prob: ArrayLike | str | None


class LayerOptions(_Weighted, total=False):
    replace: bool


class BlockOptions(LayerOptions, total=False):
    edge_time: ArrayLike | str | None
    node_time: ArrayLike | str | None
    seed_time: ArrayLike | None
    window: ArrayLike | None
    recent: bool
    ties: bool


class WalkOptions(_Weighted, total=False):
    restart_prob: float


class PinSageOptions(_Weighted, total=False):
    num_walks: int
    length: int
    stop_prob: float
    stride: int
