"""One of two ranks that open the partitions among the fixtures. It prints what it finds in each."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from gnnpipe import sample_blocks
from gnnpipe.distributed import PartitionedStore
from tests.released import FOLDER, fields

if __name__ == "__main__":
    rank = int(sys.argv[2])
    dist.init_process_group("gloo", Path(sys.argv[1]).as_uri(), timedelta(seconds=60), 2, rank)
    stores = [PartitionedStore(FOLDER / topology) for topology in ("replicated", "sharded")]
    found = [[sample_blocks(s, [rank, 3], [-1, -1]), s.fetch_features("x", range(5)), s.gdata] for s in stores]
    print(json.dumps(fields(found)), flush=True)
    dist.barrier()
