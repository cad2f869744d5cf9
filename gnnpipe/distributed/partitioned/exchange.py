"""Questions to the ranks that own some nodes, and their answers, on `all_to_all_single`."""

import math
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from gnnpipe.columns import is_dense, join_rows, take_rows
from gnnpipe.distributed.wire import decode, encode
from gnnpipe.tensors.bytes import from_bytes, row_bytes, to_bytes


class Questions(NamedTuple):
    """What the ranks asked of this one, rank after rank."""

    ids: Tensor  # [sum(received)] int64
    sent: list[int]  # how many ids this rank sent to each
    received: list[int]
    notes: list[int]  # a number from each rank


def check_timeout(timeout: float) -> None:
    if not isinstance(timeout, (int, float)) or not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")


class Exchange:
    """A process group of its own, so that a loader's thread cannot cross the model's collectives."""

    def __init__(self, timeout: float) -> None:
        check_timeout(timeout)
        self.rank, self.num_ranks, self.timeout = dist.get_rank(), dist.get_world_size(), timeout
        self.counts = {"collectives": 0, "sent_bytes": 0}
        # It lasts as long as the default group: destroying one just after a collective can deadlock in torch 2.3.
        self._group = dist.new_group(backend="gloo", timeout=timedelta(seconds=timeout))
        self._lock = threading.Lock()
        self._failure: str | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Around the collectives of one call. After an error among them, the ranks are out of step for good."""
        if not self._lock.acquire(blocking=False):
            raise RuntimeError(
                "two threads are using one PartitionedStore, so ranks could disagree on the order of their calls; "
                "open a second store for the second thread, or give the loader num_threads=0"
            )
        try:
            if self._failure is not None:
                raise RuntimeError(f"this store failed before, and every rank must open it again: {self._failure}")
            try:
                yield
            except BaseException as error:
                self._failure = repr(error)
                raise
        finally:
            self._lock.release()

    def ask(self, purpose: str, ids: Tensor, sent: list[int], notes: Sequence[int] = ()) -> Questions:
        """Sends `sent[r]` of the ids, and the number `notes[r]`, to rank `r`. All ranks must have one purpose."""
        code, each = zlib.crc32(purpose.encode()), [1] * self.num_ranks
        heads = [[code, count, note] for count, note in zip(sent, notes or [0] * self.num_ranks, strict=True)]
        theirs = self.swap(torch.tensor(heads, device="cpu"), each, each).tolist()
        if odd := [rank for rank, head in enumerate(theirs) if head[0] != code]:
            raise RuntimeError(
                f"rank {self.rank} asked for {purpose}, but rank {odd[0]} for something else; every rank must make "
                "the same calls on a PartitionedStore, in one order: give loaders distributed=True"
            )
        received = [head[1] for head in theirs]
        return Questions(self.swap(ids, sent, received).long(), sent, received, [head[2] for head in theirs])

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Sends `sent[r]` consecutive rows to each rank `r`, and returns those that come back. Any column will do."""
        if not is_dense(rows):
            return self._swap_messages(rows, sent)
        width = row_bytes(rows)
        result = np.empty(sum(received) * width, np.uint8)
        sizes = ([count * width for count in counts] for counts in (received, sent))
        self._all_to_all(torch.from_numpy(result), torch.from_numpy(to_bytes(rows)), *sizes)
        self.counts["sent_bytes"] += (sum(sent) - sent[self.rank]) * width
        return from_bytes(result, rows.dtype, (sum(received), *rows.shape[1:]))

    def swap_columns(self, columns: Sequence[Tensor], sent: list[int], received: list[int]) -> list[Tensor]:
        """`swap` for several columns with the same rows. The dense ones share one collective."""
        dense = iter(self._swap_together([column for column in columns if is_dense(column)], sent, received))
        return [next(dense) if is_dense(column) else self.swap(column, sent, received) for column in columns]

    def _swap_together(self, columns: Sequence[Tensor], sent: list[int], received: list[int]) -> list[Tensor]:
        parts = [to_bytes(piece) for pieces in zip(*(c.split(sent) for c in columns), strict=True) for piece in pieces]
        widths = [row_bytes(column) for column in columns]
        packed = torch.from_numpy(np.concatenate(parts)).view(sum(sent), sum(widths))
        sizes = [count * width for count in received for width in widths]
        pieces = self.swap(packed, sent, received).view(-1).split(sizes)
        return [
            from_bytes(torch.cat(pieces[i :: len(columns)]).numpy(), column.dtype, (sum(received), *column.shape[1:]))
            for i, column in enumerate(columns)
        ]

    def _swap_messages(self, rows: Tensor, sent: list[int]) -> Tensor:
        """For rows of unequal size, whose bytes must be announced first."""
        shares = torch.arange(sum(sent), device="cpu").split(sent)
        messages = [np.concatenate(encode({"rows": take_rows(rows, share)})) for share in shares]
        sizes, each = [len(message) for message in messages], [1] * self.num_ranks
        coming = self.swap(torch.tensor(sizes, device="cpu"), each, each).tolist()
        answers = self.swap(torch.from_numpy(np.concatenate(messages)), sizes, coming).split(coming)
        joined: Tensor = join_rows([decode([answer.numpy()])["rows"] for answer in answers])
        return joined

    def _all_to_all(self, result: Tensor, data: Tensor, received: list[int], sent: list[int]) -> None:
        self.counts["collectives"] += 1
        try:
            dist.all_to_all_single(result, data, received, sent, group=self._group)
        except RuntimeError as error:
            raise ConnectionError(
                f"rank {self.rank} lost another rank: it died, or did not make this call on the PartitionedStore "
                f"within {self.timeout} s. Its own output has the cause"
            ) from error
