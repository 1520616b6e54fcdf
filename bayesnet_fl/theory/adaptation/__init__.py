"""Kernel adaptation, and its solvers."""
