"""Link prediction: targets, negatives, what must be hidden from the model, splits and ranks."""

from gnnpipe.loading.links.batch import FlatPairs, LinkBatch, PlainLinkBatch, TypedLinkBatch
from gnnpipe.loading.links.loader import LinkLoader
from gnnpipe.loading.links.ranking import rank_links
from gnnpipe.loading.links.splitting import EdgeSplit, split_edges

__all__ = [
    "EdgeSplit",
    "FlatPairs",
    "LinkBatch",
    "LinkLoader",
    "PlainLinkBatch",
    "TypedLinkBatch",
    "rank_links",
    "split_edges",
]
