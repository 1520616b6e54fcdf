"""A theory whose kernels are means over random neurons."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayesnet_fl.fit.estimates import KernelEstimate
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.posterior.kept_weights import BATCHES, Batch, pooled
from bayesnet_fl.theory.kernel_fit import KernelFit


class BatchedFit(KernelFit):
    """Its kernels are means over batches of random neurons, whose spread gives their error."""

    @abstractmethod
    def _batches(self, X1: np.ndarray, X2: np.ndarray | None, layer: int = -1) -> Iterator[Batch]:
        """As `kept_weights.batch_kernels`."""

    @property
    @abstractmethod
    def _n_draws(self) -> int: ...

    @cached_property
    def _training_kernel(self) -> KernelEstimate:
        return pooled(self._batches(self.problem.X, None))

    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        if layer == len(self.net.widths) - 1 and X1 is self.problem.X and X2 is None:
            return self._training_kernel
        return pooled(self._batches(X1, X2, layer))

    def _last_kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return np.asarray(sum(share * kernel for share, kernel, _ in self._batches(X1, X2)))

    def _mixture(self, X: np.ndarray) -> Mixture:
        """Predict with the pooled kernel. The batches' first-order effects give the errors."""
        self._check_cross_kernels_fit(X, copies=2 * BATCHES + 3 + len(self._process.parts))
        process, train = self._process, self.problem.X
        shares, crosses, diagonals = map(np.array, zip(*self._batches(X, train), strict=True))
        cross = self._output(np.tensordot(shares, crosses, 1))
        mean, variance = process.predict(cross, self._output(shares @ diagonals))

        all_gains = [part.solve(cross.T).T for part in process.parts]
        on_mean, on_variance = [], []
        own_kernels = self._batches(train, None)
        for (_, own, _), batch_cross, diagonal in zip(own_kernels, crosses, diagonals, strict=True):
            means, variances = [], []
            for part, gains in zip(process.parts, all_gains, strict=True):
                unexplained = batch_cross - gains @ own
                means.append(unexplained @ part.a)
                variances.append(diagonal - np.sum((batch_cross + unexplained) * gains, axis=1))
            on_mean.append(np.hstack(means))
            on_variance.append(np.column_stack(variances))
        mean_se, var_se = (
            self._gain * np.std(effects, axis=0, ddof=1) / np.sqrt(len(shares))
            for effects in (on_mean, on_variance)
        )
        return Mixture(mean[None], variance[None], np.ones(1), mean_se, var_se, self._n_draws)
