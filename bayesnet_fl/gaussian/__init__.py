"""Gaussian algebra that knows nothing of networks."""
