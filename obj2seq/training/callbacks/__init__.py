"""Training callbacks: the base class, and those that every run has."""
