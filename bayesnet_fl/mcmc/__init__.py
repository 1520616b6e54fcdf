"""Markov chains on any target: transitions, warm-up, the runner and diagnostics."""
