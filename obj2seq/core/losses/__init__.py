"""The losses of image labels, proposals, scores and fields."""
