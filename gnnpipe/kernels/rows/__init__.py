"""Ragged rows: numbering, sorting, searching, reducing and packing them."""
