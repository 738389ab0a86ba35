"""Teachers filling in a data set, and finding the labels that are likely to be wrong."""
