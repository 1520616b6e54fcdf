"""Judging fits: against held-out labels, and against the sampled network."""

from bayesnet_fl.evaluation.against_data import compare
from bayesnet_fl.evaluation.against_network import agreement

__all__ = ["agreement", "compare"]
