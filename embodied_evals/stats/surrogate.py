"""A Gaussian process: a smooth guess at a function from a few of its values, with how unsure that guess is."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

_SHORTEST, _LONGEST = np.log(0.05), np.log(30.0)
_NOISE = np.log(1e-5), np.log(0.5)
# Most inputs matter little, so the prior on the log of each length leans long.
_USUAL_LENGTH, _LENGTH_SPREAD = np.log(2.0), 1.5
_ROOT_3 = np.sqrt(3)


class Surrogate:
    """Inputs lie in the unit cube. The kernel is Matérn 3/2, with one length for each input, and noise."""

    def __init__(self, inputs: int) -> None:
        self._settings = np.append(np.zeros(inputs), np.log(1e-2))
        """The logs of the lengths and of the noise's share of the variance. Each fit goes on from the last."""

    @property
    def lengths(self) -> np.ndarray:
        """How far each input must move to matter, shape (inputs,)."""
        return np.exp(self._settings[:-1])

    def fit(self, points: np.ndarray, values: np.ndarray, effort: int) -> None:
        """`points` has shape (n, inputs). The likelihood is evaluated about `effort` times."""
        self._points, self._mean, self._scale = points, values.mean(), values.std() or 1.0
        self._values = (values - self._mean) / self._scale
        if effort:
            bounds = [(_SHORTEST, _LONGEST)] * points.shape[1] + [_NOISE]
            options = {"maxfun": effort, "maxiter": effort}
            self._settings = minimize(self._loss, self._settings, jac=True, bounds=bounds, options=options).x
        self._loss(self._settings)

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at each point, without the noise."""
        near = self._kernel(points / self.lengths, self._points / self.lengths)[0]
        left = 1 - np.einsum("pn,pn->p", near @ self._inverse, near)
        return self._mean + self._scale * (near @ self._weights), self._scale * np.sqrt(self._size * left.clip(1e-10))

    def _loss(self, settings: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log of the posterior, with the variance at its best value; and the gradient."""
        count, noise, scaled = len(self._points), np.exp(settings[-1]), self._points / np.exp(settings[:-1])
        kernel, fading = self._kernel(scaled, scaled)
        factor = lapack.dpotrf(kernel + noise * np.eye(count), lower=True)[0]
        half = lapack.dtrtri(factor, lower=True)[0]
        self._inverse = half.T @ half
        self._weights = self._inverse @ self._values
        self._size = max(self._weights @ self._values / count, 1e-12)
        pull = self._inverse - np.outer(self._weights, self._weights) / self._size
        weighted, away = 3 * pull * fading, (settings[:-1] - _USUAL_LENGTH) / _LENGTH_SPREAD
        by_length = weighted.sum(1) @ scaled**2 - np.einsum("ni,ni->i", weighted @ scaled, scaled)
        loss = count / 2 * np.log(self._size) + np.log(factor.diagonal()).sum() + away @ away / 2
        return loss, np.append(by_length + away / _LENGTH_SPREAD, noise * pull.trace() / 2)

    @staticmethod
    def _kernel(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = np.einsum("ni,ni->n", a, a)[:, None] + np.einsum("ni,ni->n", b, b) - 2 * a @ b.T
        distance = _ROOT_3 * np.sqrt(squares.clip(0))
        fading = np.exp(-distance)
        return (1 + distance) * fading, fading
