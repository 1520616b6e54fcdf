"""A network's posterior: its target, the sampled fit and the evidence."""
