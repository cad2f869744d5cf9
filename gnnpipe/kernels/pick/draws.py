"""Random offsets, a column per row."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.rows.ragged import bit_length
from gnnpipe.kernels.rows.tiles import slot_numbers


def uniforms(k: int, m: int, device: torch.device, generator: Generator | None) -> Tensor:
    """[k, m] float64 in [0, 1), for one call of the generator per column instead of per number.

    Entry (j, i) is `seed[i] * stride[j] / 2**32 + shift[j]`, modulo 1: multiply-add hashing of an
    independent seed per column. The shifts are independent and uniform to 51 bits, so that holds for
    the k numbers of every column too, whatever its seed.
    """
    if k == 1 or k * m < 4096:
        return torch.rand([k, m], generator=generator, dtype=torch.float64, device=device)
    seed = torch.empty([m], dtype=torch.int32, device=device).random_(generator=generator)
    stride = torch.empty([k, 1], dtype=torch.int32, device=device).random_(generator=generator).bitwise_or_(1)
    shift = torch.rand([k, 1], generator=generator, dtype=torch.float64, device=device).add_(1)
    hashed = (seed * stride).double()
    return torch.add(shift, hashed, alpha=2.0**-32, out=hashed).frac_()


def draw_with_replacement(degree: Tensor, k: int, generator: Generator | None) -> Tensor:
    """[k, m] independent offsets below `degree` [m], in its dtype."""
    return scaled_draw(degree, uniforms(k, degree.size(0), degree.device, generator))


def scaled_draw(degree: Tensor, uniform: Tensor) -> Tensor:
    """This and the other `_draw` kernels use up `uniform` [k, m], and never branch on m, so they can be exported."""
    return uniform.mul_(degree.double()).to(degree.dtype)


def draw_distinct(degree: Tensor, k: int, highest: int, generator: Generator | None) -> Tensor:
    """[k, m] distinct offsets below `degree` [m], every subset equally likely. No degree is above `highest`.

    A row with fewer than k entries gets them all in its first slots, then offsets past its end.
    """
    uniform = uniforms(k, degree.size(0), degree.device, generator)
    # The first method is quadratic in k, and makes more calls than the second, but cheaper ones.
    if k <= 24 or (k <= 512 and degree.size(0) >= 96):
        return lehmer_draw(degree, uniform, highest)
    return floyd_draw(degree, uniform)


def lehmer_draw(degree: Tensor, uniform: Tensor, highest: int) -> Tensor:
    """Slot j draws a rank among the `degree - j` offsets that the slots before it left."""
    k, size = uniform.size(0), degree.double()
    scaled = uniform.mul_(size - slot_numbers(k, size))
    rank = scaled.to(torch.int16 if max(highest, k) < 32768 else degree.dtype).clamp_min_(0)
    # From the back: putting slot j's offset back moves each later rank at or above it up by one.
    slots = rank.unbind(0)
    above = rank.new_empty([k - 1, rank.size(1)])
    for j in range(k - 2, -1, -1):
        later = rank[j + 1 :]
        later.add_(torch.ge(later, slots[j], out=above[j:]))
    return rank


def floyd_draw(degree: Tensor, uniform: Tensor) -> Tensor:
    """Floyd's algorithm: slot j draws up to `top[j] = degree - k + j`, and takes `top[j]` if its draw is taken.

    A draw is taken if an earlier slot drew the same, or if it is the top of an earlier slot whose own
    draw was taken. The first shows in a sort; the second forms chains, followed by pointer doubling.
    """
    k = uniform.size(0)
    slot = torch.arange(k, device=degree.device)
    base = (degree.long() - k).clamp_min_(0).unsqueeze(1)  # [m, 1]
    top = base + slot  # [m, k]
    draw = uniform.t().contiguous().mul_(top + 1).long()
    draw = torch.where(base > 0, draw, top)
    ordered, order = draw.sort(stable=True, dim=1)
    taken = torch.zeros_like(draw, dtype=torch.bool).scatter_(1, order[:, 1:], ordered[:, 1:] == ordered[:, :-1])
    link = torch.where(draw >= base, draw - base, slot)
    for _ in range(bit_length(k)):
        taken = taken | taken.gather(1, link)
        link = link.gather(1, link)
    return torch.where(taken, top, draw).t()
