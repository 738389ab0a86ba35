"""Writing data sets in the formats that labelling tools import."""
