"""Kernel scaling."""
