"""Where the benchmarks read and write."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
CACHE = Path(os.environ.get("GNNPIPE_CACHE", Path.home() / ".cache" / "gnnpipe"))
PEERS = Path(os.environ.get("GNNPIPE_PEERS", CACHE / "peers"))


def real_data(relative: str) -> Path | None:
    """A file or folder under $GNNPIPE_DATA, or None if it is not there."""
    folder = os.environ.get("GNNPIPE_DATA")
    return path if folder and (path := Path(folder, relative)).exists() else None
