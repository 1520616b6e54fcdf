"""How signals pass through a deep random network (Helias et al., 2026, section 7.4)."""

from bayesnet_fl.propagation.fixed_points import FixedPoint, fixed_point
from bayesnet_fl.propagation.phases import critical_g_hidden, phase_diagram
from bayesnet_fl.propagation.simulation import simulated_lyapunov

__all__ = ["FixedPoint", "critical_g_hidden", "fixed_point", "phase_diagram", "simulated_lyapunov"]
