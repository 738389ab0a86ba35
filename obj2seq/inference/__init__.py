"""A loaded model and its results: sources, tiles, video and export."""
