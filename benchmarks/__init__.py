"""gnnpipe timed beside its peers; see README.md."""
