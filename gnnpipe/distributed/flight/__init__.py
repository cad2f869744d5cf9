"""A graph service in another process, over Arrow Flight."""
