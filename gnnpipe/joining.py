from gnnpipe.batching.joining import join_fields, join_weights, pointers_of

__all__ = ["join_fields", "join_weights", "pointers_of"]
