"""Tables of numbers from text files, and the checks that name the file and its likely fault."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

_TEXT_SUFFIX = re.compile(r"\.(csv|tsv|txt)(\.gz)?$", re.IGNORECASE)
_HEADER = "; its first row looks like a header: delete it, or save with header=False"
_INDEX = "its first column looks like row numbers: delete it, or save with index=False"


class Table(NamedTuple):
    """An array, and the name of where it came from."""

    name: str
    values: Array

    def tensor(self) -> Tensor:
        return torch.from_numpy(self.values)

    def with_rows(self, rows: int, what: str) -> "Table":
        found = len(self.values)
        if found > rows and np.isnan(self.values[rows:]).all() and not self.header_hint():
            return Table(self.name, self.values[:rows])  # spreadsheets leave rows of bare separators below the data
        if found != rows:
            cause = self.header_hint() if found == rows + 1 else ""
            raise ValueError(
                f"{self.name} has {found} rows, but needs one for each of the {rows} {what}"
                f"{cause or '; is it cut short, or from another data set?'}"
            )
        return self

    def within(self, low: int, high: int | Array, what: str) -> "Table":
        """Checks for integers from `low` to `high`, which broadcasts against the values."""
        values = self.values
        if values.dtype.kind not in "iu" and values.size:
            raise ValueError(f"{self.name} must hold integers, not {values.dtype}")
        if values.size and (values.min() < low or (values > high).any()):
            place = np.unravel_index(((values < low) | (values > high)).argmax(), values.shape)
            raise ValueError(
                f"{self.name} has {values[place]} in row {place[0] + 1}, but {what} run from {low} to "
                f"{np.broadcast_to(high, values.shape)[place]}{'' if place[0] else self.header_hint()}"
            )
        return Table(self.name, values.astype(np.int64, copy=False))

    def header_hint(self) -> str:
        """pandas heads unnamed columns 0, 1, ..., and leaves the cell above the row numbers blank."""
        first = self.values[:1].ravel()
        first = first[~np.isnan(first)]
        return _HEADER if len(first) and np.array_equal(first, np.arange(len(first))) else ""


def table_names(folder: Path) -> list[str]:
    """The text tables of a folder, without their suffixes."""
    names = (path.name for path in folder.glob("[!.]*") if path.is_file())
    return sorted({_TEXT_SUFFIX.sub("", name) for name in names if _TEXT_SUFFIX.search(name)})


def find_table(folder: Path, name: str) -> Path | None:
    """The file of a table, packed or not. One that is there in a form that cannot be read is never passed over."""
    files = (path for path in folder.glob("*") if "." in path.name or path.is_file())
    paths = sorted(path for path in files if f"{path.name.lower()}.".startswith(f"{name.lower()}."))
    texts = [path for path in paths if _TEXT_SUFFIX.fullmatch(path.name[len(name) :])]
    if paths and not texts:
        raise ValueError(f"{paths[0]} cannot be read: a table is a .csv, .tsv or .txt file, plain or gzipped")
    if len(texts) > 1 and len(set(map(_digest, texts))) > 1:
        raise ValueError(f"{folder} has {[path.name for path in texts]}, which differ; keep one of them")
    return texts[0] if texts else None


def need_table(folder: Path, name: str) -> Path:
    if (path := find_table(folder, name)) is None:
        raise ValueError(f"{folder} must hold the table {name}, but has {table_names(folder) or 'none'}")
    return path


def read_words(path: Path) -> list[list[str]]:
    return [[word.strip() for word in row] for row in _parse(path, convert=str)[0]]


def read_integers(path: Path, columns: int | None = None) -> Table:
    """[rows, columns] int64."""
    values, head = _parse(path)
    if columns is None:
        _check_free_columns(path, values, head)
    elif len(values) and values.shape[1] != columns:
        cause = f"; {_INDEX}" if values.shape[1] == columns + 1 and values[0, 0] in (0, 1) else ""
        raise ValueError(f"{path} has {values.shape[1]} numbers on a line, but needs {columns}{cause}")
    if not (is_whole := _is_whole(values)).all():
        row, column = divmod(int(is_whole.argmin()), values.shape[1])
        raise ValueError(f"{path} must hold integers, but row {row + 1} has {values[row, column]}")
    return Table(str(path), _exact(path, values).astype(np.int64).reshape(-1, columns or values.shape[1]))


def read_numbers(path: Path, *, gaps: bool = False, floats: bool = False, every_digit: bool = False) -> Table:
    """[rows, columns]: int64 if written in whole numbers, unless `floats`. With `gaps`, a blank is NaN.

    Other tables are float32, but stay wide where that would change a whole part or, with `every_digit`, any digit.
    """
    values, head = _parse(path, gaps)
    _check_free_columns(path, values, head)
    values = _exact(path, values, gaps)
    if values.dtype == np.int64 or (not floats and not re.search("[.eE]", "".join(head)) and _is_whole(values).all()):
        return Table(str(path), values.astype(np.int64, copy=False))
    # From 2**23 on, float32 has no digits behind the point.
    at_risk = np.unique(values if every_digit else values[(values >= 2**23) | (values <= -(2**23))])
    with np.errstate(over="ignore"):
        rounded = at_risk[at_risk.astype(np.float32) != at_risk]
        is_lost = ((abs(x) >= 2**23) | (float(str(np.float32(x))) != x) for x in rounded[~np.isnan(rounded)])
        return Table(str(path), values if any(is_lost) else values.astype(np.float32))


def _check_free_columns(path: Path, values: Array, head: list[str]) -> None:
    """Where any number of columns would do, a stray one changes the data and fails no other check."""
    if values.shape[1] < 2:
        return
    start = re.match(r'\s*"?([01])"?[,;\s]', head[0])
    if start and len(values) >= (3 if start[1] == "0" else 10) and (np.diff(values[:, 0]) == 1).all():
        raise ValueError(f"{path} has a column too many: {_INDEX}. If they are data, write {start[1]}.0 for the first")
    if all(re.fullmatch(r"-?\d+,\d+", line) for line in head) and re.search(r"-0,|,0\d", "\n".join(head)):
        raise ValueError(f"{path} has decimal commas, as in {head[0]}; save it with decimal points")
    pointed = re.findall(r"[\d.]*\.\d*", " ".join(head)) if ";" in head[0] else []
    if pointed and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell) for cell in pointed):
        raise ValueError(
            f"{path} has {pointed[0]} between semicolons, where a point often marks thousands; "
            "save it with commas between the numbers and no marks for thousands"
        )


def _is_whole(values: Array) -> Array:
    is_whole: Array = (values == np.floor(values)) & (abs(values) <= 2.0**63)
    return is_whole


def _exact(path: Path, values: Array, gaps: bool = False) -> Array:
    """The doubles, or int64 if they have rounded a whole number that is written out, such as a time in nanoseconds."""
    is_large = (values >= 2**53) | (values <= -(2**53))
    if not is_large.any():
        return values
    cells = _parse(path, gaps, str)[0]
    lost = [cell for cell in cells[is_large] if re.fullmatch(r"[-+\d.\s]+", cell) and Decimal(cell) != float(cell)]
    if not lost and not (abs(values) == 2.0**63).any():
        return values
    if _is_whole(values).all():
        whole = [int(Decimal(cell)) for cell in cells.ravel()]
        if max(map(abs, whole)) < 2**63:
            return np.array(whole, np.int64).reshape(values.shape)
    raise ValueError(
        f"{path} has {(lost or cells[is_large])[0].strip()}, which float64 would round, and int64 cannot hold the "
        "whole table; write that column in a coarser unit"
    )


def _parse(path: Path, gaps: bool = False, convert: Callable[[str], str] | None = None) -> tuple[Array, list[str]]:
    """Doubles, or what `convert` makes of each cell, and the first lines."""
    with _reading(path, "rt", "utf-8-sig") as file:
        # Separators at a line's end mean nothing, unless blank cells do.
        lines: Iterator[str] = filter(None, map(str.rstrip, file, repeat(" \n" if gaps else " \n\t,;")))
        if not (head := list(islice(lines, None if gaps else 1000))):
            return np.empty((0, 1)), head
        separator = next((mark for mark in ";,\t" if mark in head[0]), None)
        if gaps and separator and all(line.endswith(separator) for line in head):
            head = [line[:-1] or '""' for line in head]
        values: Array = np.loadtxt(
            chain(head, lines),
            object if convert else np.float64,
            comments=None,
            delimiter=separator,
            converters=convert or (_number_or_nan if gaps else None),
            encoding=None,
            ndmin=2,
            quotechar='"',
        )
    return values, head[:1000]


def _number_or_nan(cell: str) -> float:
    return float(cell.strip() or "nan")


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with _reading(path, "rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.digest()


@contextmanager
def _reading(path: Path, mode: str, encoding: str | None = None) -> Iterator[IO[Any]]:
    opener: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, encoding=encoding) as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0]
        raise ValueError(
            f"{path} must be UTF-8 rows of equally many numbers, with decimal points and no header or title: {cause}"
        ) from None
