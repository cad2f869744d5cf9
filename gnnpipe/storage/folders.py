"""A saved folder: a JSON manifest, and the directory of .npy files that it names."""

import hashlib
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gnnpipe.storage.arrays import durable

if sys.platform != "win32":
    import fcntl

Folder = str | os.PathLike[str]

MANIFEST = "gnnpipe.json"
FORMAT = 2

_ARRAYS = re.compile(r"arrays-[0-9a-f]{12}")
_LOCK = ".gnnpipe.lock"
_MIN_STAMPED = 1 << 24  # bytes; less is quick to read, and might be written and changed within one tick of the clock


def read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise FileNotFoundError(f"there is no folder {folder}; gnnpipe.save writes one")
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} was not written by gnnpipe.save: it is no folder with a {MANIFEST}")
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["gnnpipe_format"]
        is_newer = version > FORMAT
        if not is_newer and not (version >= 1 and _ARRAYS.fullmatch(manifest["arrays"])):
            raise ValueError("it names no format or no arrays")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / MANIFEST} is truncated, or was not written by gnnpipe.save: {error!r}") from None
    if is_newer:
        raise ValueError(f"{folder} has format {version}, but this gnnpipe knows up to {FORMAT}; upgrade gnnpipe")
    return manifest


def stamp(folder: Path, manifest: dict[str, Any], min_bytes: int = 0) -> str | None:
    """A digest of a large folder that reads none of its arrays, yet changes when one is written to or copied."""
    files = [entry.stat() for entry in sorted((folder / manifest["arrays"]).glob("*.npy"))]
    if sum(file.st_size for file in files) < max(min_bytes, _MIN_STAMPED):
        return None
    states = [(file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
    return hashlib.sha256(json.dumps([manifest["content"], states]).encode()).hexdigest()


def write_folder(folder: Path, write_arrays: Callable[[Path], Any]) -> None:
    """All or nothing. `write_arrays` fills a directory, and returns the manifest's content."""
    if not folder.exists():
        with new_folder(folder) as draft:
            if not folder.exists():  # or else another saver has made it meanwhile
                _replace_content(draft, write_arrays)
                return
    _current_arrays(folder)  # a foreign folder does not even get a lock
    with _turn(folder / _LOCK) as is_alone:
        old = _current_arrays(folder)
        for entry in folder.iterdir() if is_alone else ():
            if _ARRAYS.fullmatch(entry.name) and entry != old:  # left by a save that was killed
                shutil.rmtree(entry, ignore_errors=True)
        _replace_content(folder, write_arrays)
        if old is not None:
            shutil.rmtree(old, ignore_errors=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A hidden directory, which takes the name of `folder` if the block fills it."""
    name = f".{folder.name[:50]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _turn(folder.with_name(f"{name}{_LOCK}")) as is_alone:
        draft = folder.with_name(f"{name}.gnnpipe.{'draft' if is_alone else secrets.token_hex(6)}")
        shutil.rmtree(draft, ignore_errors=True)  # left by a save that was killed
        draft.mkdir()
        try:
            yield draft
            if any(draft.iterdir()):
                draft.replace(folder)
                _sync_directory(folder.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _turn(lock: Path) -> Iterator[bool]:
    """Waits for other savers; a killed one's lock ends with it. It yields False where there are no locks."""
    while True:
        with lock.open("ab") as file:
            if not _acquire(file.fileno()):
                break
            # Whoever had the turn has removed the file, so a lock on that one keeps nobody out.
            if _is_at(file.fileno(), lock):
                try:
                    yield True
                finally:
                    lock.unlink(missing_ok=True)
                    fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may share the descriptor
                return
    with suppress(OSError):
        lock.unlink()
    yield False


def _acquire(descriptor: int) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            return True
    return False


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _replace_content(folder: Path, write_arrays: Callable[[Path], Any]) -> None:
    """No file is ever rewritten, so mapped ones stay valid, and one rename switches from old to new."""
    arrays = folder / f"arrays-{secrets.token_hex(6)}"
    arrays.mkdir()
    try:
        manifest = {"gnnpipe_format": FORMAT, "arrays": arrays.name, "content": write_arrays(arrays)}
        manifest["stamp"] = stamp(folder, manifest)
        with durable(arrays / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode() + b"\n")
        _sync_directory(arrays)
    except BaseException:
        shutil.rmtree(arrays, ignore_errors=True)
        raise
    (arrays / MANIFEST).replace(folder / MANIFEST)
    _sync_directory(folder)


def _current_arrays(folder: Path) -> Path | None:
    """Refuses a folder with anything in it but a saved object, or the remains of a killed save."""
    if folder.is_dir() and all(_ARRAYS.fullmatch(entry.name) or entry.name == _LOCK for entry in folder.iterdir()):
        return None
    try:
        return folder / str(read_manifest(folder)["arrays"])
    except ValueError as error:
        raise FileExistsError(f"{error}. It is left as it is; save to a new or empty folder") from None


def _sync_directory(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
