"""The object decoder, which turns groups of queries into scored objects."""
