"""Plumbing: checking and converting input, bytes, memory and caches."""
