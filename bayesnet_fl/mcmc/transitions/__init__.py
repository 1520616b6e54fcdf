"""The ways for a chain to move, one for each `method`."""
