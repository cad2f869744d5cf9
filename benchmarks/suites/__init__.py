"""Each public module here is a suite and defines `CASES`; nothing else lists it."""
