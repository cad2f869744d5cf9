"""Picks: which entries of each row to take."""
