"""Scores, thresholds and files of results."""
