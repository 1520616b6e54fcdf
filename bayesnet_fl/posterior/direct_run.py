"""A run of direct draws. It has no warm-up, and a "chain" is only a stream of random numbers."""

import time
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.mcmc import driver
from bayesnet_fl.mcmc.chain import Chain, Timekeeper
from bayesnet_fl.mcmc.packing import Packed
from bayesnet_fl.mcmc.placement import block_length
from bayesnet_fl.mcmc.precision import Precision, fastest_accurate, largest_error, rounding_error
from bayesnet_fl.mcmc.progress import progress_bar
from bayesnet_fl.mcmc.run import Run, Settings, judged
from bayesnet_fl.mcmc.run_state import Modes, RunState
from bayesnet_fl.mcmc.runner import Runner
from bayesnet_fl.mcmc.transitions.randomness import RECORDING, Randomness
from bayesnet_fl.posterior.direct import Direct
from bayesnet_fl.posterior.observables import NetworkObserver
from bayesnet_fl.posterior.target import NetworkTarget
from bayesnet_fl.runtime import (
    has_accelerator,
    make_room_for_programs,
    one_blas_thread,
    wide_vectors,
)

# Every sampled fit has these.
STATISTICS = {"acceptance_rate": 1.0, "diverging": False, "n_steps": 0}


def run_direct(
    direct: Direct,
    target: NetworkTarget,
    observer: NetworkObserver,
    settings: Settings,
    deadline: Deadline,
    run: RunState | None = None,
    save: Callable[[], None] | None = None,
) -> Run:
    """The arguments are as for `run_chains`."""
    make_room_for_programs()
    state, choices = run or RunState(), settings.warmup.precisions
    rows = len(target.X) + (0 if observer.test_inputs is None else len(observer.test_inputs))
    # A block is always made whole, so its work is kept small as well as its memory.
    size = block_length(target.size + rows * sum(target.net.widths))
    typed = {
        p: (target.astype(p.layers, mixed=p is Precision.MIXED), observer.astype(p.layers))
        for p in choices
    }

    def block(stream: Chain, precision: Precision) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        program = target.compiled(_block, compiler_options=wide_vectors())
        positions, records = program(*typed[precision], direct, stream.randomness(size, 1))
        return np.asarray(positions), records.unpacked()

    def fill(index: int, timekeeper: Timekeeper) -> None:
        stream, trace = state.chains[index], state.traces[index]
        while (count := min(state.wanted - trace.moves, size)) > 0:
            # Late or not, a fit needs a draw.
            if not timekeeper.allows(size) and trace.moves:
                return
            positions, records = block(stream, state.precision)
            trace.extend({name: v[:count, None] for name, v in records.items()}, positions)
            stream.moves += count
            timekeeper.hears(count, size)

    def extend() -> None:
        indices = range(len(state.traces))
        runner.side_by_side(fill, indices, lambda i: state.traces[i].moves >= state.wanted)

    with one_blas_thread, progress_bar(settings.progress) as progress:
        runner = Runner(progress, deadline, save)
        if state.modes is None:
            rng = np.random.default_rng(settings.seed)
            probe = Chain.at(np.zeros(target.size), 0.0, rng)
            with deadline.compiling():
                draws = list(block(probe, choices[0])[0])

            def is_accurate(precision: Precision) -> bool:
                return rounding_error(target, draws, precision, deadline) <= largest_error(1)

            state.chains = [Chain.at(probe.position, 0.0, rng) for _ in range(settings.chains)]
            state.precision, state.modes = fastest_accurate(choices, is_accurate), Modes.ONE
            state.too_coarse = state.precision is choices[-1] and not is_accurate(choices[-1])
            if deadline.has_passed:
                runner.save = None  # The precision was chosen in haste.
        with deadline.compiling():
            block(state.chains[0], state.precision)
        del state.chains[settings.chains :]
        keep, began = settings.keep.positions(state.dtype), time.perf_counter()
        state.begin_sampling(1, keep // settings.chains, settings.goal.first_moves)
        result = driver.in_rounds(extend, target, observer, settings.goal, state, runner)
    return judged(state, result, deadline, began)


def _block(
    target: NetworkTarget, observer: NetworkObserver, direct: Direct, random: Randomness
) -> tuple[Array, Packed]:
    """Positions, (draws, size), and their records."""

    def one(row: Randomness) -> tuple[Array, Packed]:
        own = jax.tree.map(lambda legs: legs[0], row)
        position = direct.draw(target, own, target.X.dtype)
        parts = target.conditional(position)
        record = observer.record(target, position, parts, own.stream(RECORDING))
        return position, Packed.of(record | STATISTICS)

    batch = len(random.words) if has_accelerator() else None
    return jax.lax.map(one, random, batch_size=batch)
