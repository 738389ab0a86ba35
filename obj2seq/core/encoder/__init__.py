"""The encoder: a backbone and a neck turn images into the memory that all later parts read."""
