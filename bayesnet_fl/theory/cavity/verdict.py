"""Whether a round of the particles has settled.

R-hat would not tell. It sets differences against a population's own fluctuations, which vanish as
the population grows, so that one specialised neuron more or less in a thousand would fail it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesnet_fl.fit import Diagnostics

# Relative changes of the reaction: for the short rounds to end, and for a long one to count.
CALM, TOLERANCE = 0.03, 0.05
# The largest relative range of each record's mean, over both halves of both populations. Neurons
# that specialise settle last. Their readouts are large, so the kurtosis shows them.
RANGES = {"readout_norm": 0.04, "readout_kurtosis": 0.2}


def change(used: np.ndarray, found: np.ndarray, V: np.ndarray) -> float:
    """Of the reaction as a neuron feels it, ⟨uᵀΛu⟩. The arrays are (outputs, points, points)."""
    before, after = (np.sum(reaction * V, axis=(1, 2)) for reaction in (used, found))
    return float(np.max(np.abs(after - before) / np.where(after > 0, after, 1)))


def doubts(records: Mapping[str, np.ndarray], moves: int, reaction_change: float) -> list[str]:
    """Why a round cannot count as converged, if it needs so many `moves`."""
    found = []
    if not reaction_change < TOLERANCE:
        found.append(f"The reaction Λ still changed by {reaction_change:.1%} between rounds.")
    if (made := records["readout_norm"].shape[1]) < moves:
        return [*found, f"The particles made {made:,} moves in a row, but need {moves:,}."]
    for name, largest in RANGES.items():
        halves = records[name].reshape(-1, moves // 2).mean(axis=1)
        if not (spread := np.ptp(halves) / halves.mean()) < largest:
            found.append(
                f"`{name}` differs by {spread:.1%} between the two populations of particles, or "
                f"between the halves of their run; it should be within {largest:.0%}."
            )
    return found


def diagnostics(engine: Diagnostics, doubts: Sequence[str]) -> Diagnostics:
    converged, messages = engine.converged and not doubts, (*doubts, *engine.messages)
    return replace(engine, converged=converged, messages=messages, r_hat=None, ess=None)
