"""The eigenvalues of Gower's matrix G, from approximate axes and the exact rows of a sample of probes.

Axes V that come from landmarks miss part of each eigenvector, so VᵀGV is too small. One step of block
Lanczos adds what they miss, the residual R = GV − V VᵀGV. That step needs only the small matrices VᵀGV, RᵀR
and RᵀGR, which are sums over samples and their pairs. Each is estimated from the probes, weighted by the
inverse of their chance to be drawn (Horvitz and Thompson 1952).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scpca_ext._linalg import tall
from scpca_ext._linalg.lanczos import dense_eigenpairs
from scpca_ext._util.arrays import nonzero
from scpca_ext._util.types import Array

_ROUNDING = 1e-6  # Of the largest eigenvalue. A shorter residual has no direction that could be trusted.


def draw_probes(axes: Array, known: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Draw `count` samples besides the `known` ones, and give how many samples each stands for.

    Half of the chance is equal, and half follows a sample's part in the axes, so that rare groups are met.
    """
    others = random.permutation(np.setdiff1d(np.arange(len(axes)), known))
    leverages = np.einsum("ij,ij->i", axes, axes).astype(np.float64)
    sizes = leverages[others] + leverages.mean()
    # The factor at which chances that are capped at 1 add up to `count`.
    tails = np.cumsum(np.sort(sizes))[::-1][:count]
    chances = np.minimum(sizes * ((count - np.arange(len(tails))) / tails).max(), 1)
    # Systematic sampling: a sample is drawn if the running sum of the chances passes a whole number there.
    running = np.cumsum(np.r_[random.random(), chances])
    is_drawn = np.diff(np.floor(running)) > 0
    return others[is_drawn], 1 / chances[is_drawn]


def exact_rows(squares: Array, axes: Array, probes: Array) -> tuple[Array, Array, Array]:
    """Reduce some columns of D² to the `products`, `mean_squares` and `squares` of :class:`Probes`."""
    means = tall.inner(squares, np.ones((len(squares), 1), squares.dtype))[:, 0] / len(squares)
    return -0.5 * tall.inner(squares, axes), means, squares[probes].T.astype(np.float64)


@dataclass(frozen=True)
class Probes:
    """What is known exactly of some samples, one a row."""

    weights: Array
    axes: Array
    """Their rows of V, whose columns are orthonormal and centred."""
    products: Array
    """Their rows of GV, but for a constant in each column."""
    mean_squares: Array
    """Their mean squared distances to all samples."""
    squares: Array
    """Their squared distances to each other."""

    @cached_property
    def mean_square(self) -> float:
        """Of all distances. The mean among the probes alone shows how unusual they are, and cancels that."""
        weights = self.weights
        n_pairs = weights.sum() ** 2 - weights @ (weights - 1)
        among = weights @ self.squares @ weights / n_pairs
        return float(2 * np.average(self.mean_squares, weights=weights) - among)

    def eigenpairs(self, count: int) -> tuple[Array, Array]:
        """Estimate the largest eigenvalues, and the orthonormal combinations of the axes nearest their vectors."""
        within, residuals = self._regression()
        overlap = (residuals * self.weights[:, None]).T @ residuals
        beyond = self._among_residuals(within, residuals)

        squares, directions = np.linalg.eigh(overlap)
        is_real = squares > (_ROUNDING * np.abs(within).max()) ** 2
        to_unit = directions[:, is_real] / np.sqrt(squares[is_real])
        coupling = overlap @ to_unit
        lanczos = np.block([[within, coupling], [coupling.T, to_unit.T @ beyond @ to_unit]])
        values, vectors = dense_eigenpairs(lanczos, min(count, len(within)))
        return values, np.linalg.qr(vectors[: len(within)])[0]

    def axis_errors(self, values: Array, rotation: Array) -> Array:
        """Estimate ‖Gv − λv‖ / |λ| for these combinations of the axes."""
        misfits = self.products @ rotation - self.axes @ rotation * values
        misfits -= np.average(misfits, axis=0, weights=self.weights)
        return np.sqrt(self.weights @ misfits**2) / nonzero(np.abs(values))

    def distance_error(self, scores: Array) -> float:
        """Estimate the relative error of the distances between scores, from those of the probes."""
        lengths = np.einsum("ij,ij->i", scores, scores)
        shown = np.sqrt(np.maximum(lengths[:, None] + lengths - 2 * scores @ scores.T, 0))
        misfit = self.weights @ (shown - np.sqrt(self.squares)) ** 2 @ self.weights
        return float(np.sqrt(misfit / (self.weights @ self.squares @ self.weights)))

    def _among_residuals(self, within: Array, residuals: Array) -> Array:
        """Estimate RᵀGR from the pairs of probes."""
        weighted = residuals * self.weights[:, None]
        all_pairs = -0.5 * weighted.T @ self.squares @ weighted
        # A probe's pair with itself stands for w such pairs, where the product of the weights counts w².
        # Only what the axes leave of G's diagonal needs this: the regression has cancelled their part.
        diagonal = self.mean_squares - self.mean_square / 2
        diagonal -= np.einsum("ij,ij->i", self.axes, self.axes @ within + 2 * residuals)
        return all_pairs - weighted.T @ (residuals * (diagonal * (self.weights - 1))[:, None])

    def _regression(self) -> tuple[Array, Array]:
        """Estimate VᵀGV, and the probes' rows of R. A regression cancels the luck of the draw in V itself."""
        design, roots = np.column_stack([self.axes, np.ones(len(self.axes))]), np.sqrt(self.weights)[:, None]
        fit = np.linalg.lstsq(design * roots, self.products * roots, rcond=None)[0]
        residuals = self.products - design @ fit
        # Each entry is estimated from two columns, and the one with the smaller residual counts for more.
        noise = nonzero(self.weights @ residuals**2)[:, None]
        weighted = fit[:-1] * (noise / (noise + noise.T))
        return weighted + weighted.T, residuals
