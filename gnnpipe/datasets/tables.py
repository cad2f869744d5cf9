"""Comma-separated numbers without a header, plain or gzipped."""

import gzip
import re
import zlib
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

_EXACT_IN_DOUBLE = 2**53


def read_numbers(path: Path, gaps: bool = False) -> Tensor:
    """[rows, columns]: int64 if the file is written in whole numbers, else float32. With `gaps`, a blank is NaN."""
    table, first_line = _parse(path, gaps)
    if re.search("[.eE]", first_line) or _first_fraction(table) is not None:
        return torch.from_numpy(table).float()
    return _as_int64(table, path)


def read_integers(path: Path, columns: int | None = None) -> Tensor:
    """[rows, columns] int64."""
    table, _ = _parse(path)
    if columns is not None:
        if len(table) and table.shape[1] != columns:
            raise ValueError(f"{path} has {table.shape[1]} numbers on a line, but needs {columns}")
        table = table.reshape(-1, columns)
    if (place := _first_fraction(table)) is not None:
        raise ValueError(f"{path} must hold integers, but row {place[0] + 1} has {table[place]}")
    return _as_int64(table, path)


def with_rows(table: Tensor, path: Path, rows: int, what: str) -> Tensor:
    if len(table) != rows:
        raise ValueError(f"{path} has {len(table)} rows, but needs one for each of the {rows} {what}")
    return table


def check_between(table: Tensor, path: Path, low: int, high: int | Tensor, what: str) -> None:
    """Every number of row `i` must be from `low` to `high`, or to `high[i]`."""
    highs = torch.as_tensor(high).view(-1, 1).expand_as(table)
    faults = ((table < low) | (table > highs)).nonzero()
    if len(faults):
        row, column = faults[0].tolist()
        raise ValueError(
            f"{path} has {int(table[row, column])} in row {row + 1}, "
            f"but {what} run from {low} to {int(highs[row, column])}"
        )


def _parse(path: Path, gaps: bool = False, dtype: type = np.float64) -> tuple[np.ndarray[Any, Any], str]:
    """The table and its first line. Doubles come first because NumPy 1 truncates "1.5" when asked for integers."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = filter(str.strip, file)
            if not (first_line := next(lines, "")):
                return np.empty((0, 1), dtype), ""
            table: np.ndarray[Any, Any] = np.loadtxt(
                chain([first_line], lines),
                dtype,
                comments=None,
                delimiter=",",
                converters=_number_or_nan if gaps else None,
                ndmin=2,
                quotechar='"',
            )
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} must be UTF-8 lines of comma-separated numbers, with no header: {error}") from None
    return table, first_line


def _number_or_nan(cell: str) -> float:
    return float(cell.strip() or "nan")


def _first_fraction(table: np.ndarray[Any, Any]) -> tuple[int, int] | None:
    is_whole = np.isfinite(table) & (table == np.floor(table))
    return None if is_whole.all() else divmod(int(is_whole.argmin()), table.shape[1])


def _as_int64(table: np.ndarray[Any, Any], path: Path) -> Tensor:
    if table.size and max(table.max(), -table.min()) >= _EXACT_IN_DOUBLE:
        table = _parse(path, dtype=np.int64)[0]
    return torch.from_numpy(table).long()
