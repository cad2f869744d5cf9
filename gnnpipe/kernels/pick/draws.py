"""Random offsets, a column per row."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.rows.numbering import last_places, last_places_by_hash
from gnnpipe.kernels.rows.ragged import bit_length, counting, pointers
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

    Up to a k of 24 a row may be shorter than k. It gets all its offsets in its first slots.
    """
    uniform = uniforms(k, degree.size(0), degree.device, generator)
    # The first method is quadratic in k, and makes more calls than the second, but cheaper ones.
    if k <= 24 or (k <= 128 and degree.size(0) >= 256):
        return lehmer_draw(degree, uniform, highest)
    return floyd_draw(degree, uniform, False)


def lehmer_draw(degree: Tensor, uniform: Tensor, highest: int) -> Tensor:
    """Slot j draws a rank among the `degree - j` offsets that the slots before it left."""
    k, size = uniform.size(0), degree.double()
    rank = uniform.mul_(size - slot_numbers(k, size)).to(torch.int16 if highest < 32768 else degree.dtype).clamp_min_(0)
    # From the back: putting slot j's offset back moves each later rank at or above it up by one.
    slots = rank.unbind(0)
    above = rank.new_empty([k - 1, rank.size(1)])
    for j in range(k - 2, -1, -1):
        later = rank[j + 1 :]
        later.add_(torch.ge(later, slots[j], out=above[j:]))
    return rank


def floyd_draw(degree: Tensor, uniform: Tensor, straight: bool) -> Tensor:
    """Floyd's algorithm: slot j draws up to its top, `degree - 1 - j`, and takes that top if its draw is taken.

    Slots take turns from the last. A draw is taken if a later slot drew the same, or if it is the top of a later slot
    whose own draw was taken. Those links form chains, which pointer doubling follows. `straight` code has no branch.
    """
    k = uniform.size(0)
    slot, last = slot_numbers(k, degree), degree - 1
    top = last - slot  # [k, m]
    draw = uniform.mul_(top + 1).to(degree.dtype)
    is_repeat = find_repeats(draw, degree, straight)
    owner = last - draw  # the slot whose top was drawn, if that is below k
    follows = torch.lt(owner, k, out=torch.empty_like(owner)).mul_(1 - is_repeat)
    link = torch.addcmul(slot, follows, owner.sub_(slot)).long()
    for _ in range(bit_length(k)):
        link, before = link.gather(0, link), link
        if not straight and link.equal(before):
            break
    return draw.addcmul_(is_repeat.gather(0, link), top.sub_(draw))


def find_repeats(draw: Tensor, degree: Tensor, straight: bool) -> Tensor:
    """[k, m] in the dtype of `draw`: 1 where a later slot of the column has the same draw."""
    if straight or not draw.is_cpu:
        ordered, order = draw.sort(stable=True, dim=0)
        return torch.zeros_like(draw).scatter_(0, order[:-1], (ordered[:-1] == ordered[1:]).to(draw.dtype))
    firsts, place = pointers(degree), counting(draw.numel(), draw.device)
    cells, size = (firsts[:-1] + draw).view(-1), int(firsts[-1])
    if size > 16 * cells.size(0):
        last = last_places_by_hash(cells, place)
    else:
        last = last_places(cells, place, place.new_empty([size]))
    return last.ne_(place).view_as(draw).to(draw.dtype)
