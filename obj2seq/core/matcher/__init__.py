"""The matcher, which pairs true objects with queries."""
