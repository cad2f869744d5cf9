"""Link prediction: targets, negatives, and what must be hidden from the model."""

from gnnpipe.loading.links.loader import LinkBatch, LinkLoader
from gnnpipe.loading.links.splitting import split_edges

__all__ = ["LinkBatch", "LinkLoader", "split_edges"]
