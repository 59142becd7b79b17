"""Removing what covariates explain, where one factor may have any number of levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, minres

from scpca_ext._util.arrays import nonzero
from scpca_ext._util.memory import require_memory
from scpca_ext._util.types import Array

from .covariates import Covariate, Term, group_means

NEGLIGIBLE = 1e-10  # Of a squared length: what rounding leaves of a column that the others explain.


@dataclass(frozen=True)
class Projection:
    """The residual maker M = I − B − QQᵀ, where B averages within blocks and Q is orthonormal to them."""

    blocks: Array
    """A code for each row; none is unused."""
    basis: Array

    @classmethod
    def of(cls, blocks: Array, columns: Sequence[Array] = ()) -> "Projection":
        """Remove the blocks' means, and then whatever else these matrices' columns explain."""
        means = cls(blocks, np.empty((len(blocks), 0)))
        return cls(blocks, means.directions(np.hstack(columns))) if columns else means

    @cached_property
    def sizes(self) -> Array:
        """Of the blocks."""
        return np.bincount(self.blocks)

    @property
    def rank(self) -> int:
        """The degrees of freedom that are removed."""
        return len(self.sizes) + self.basis.shape[1]

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of I − M."""
        return 1 / self.sizes[self.blocks] + np.einsum("ij,ij->i", self.basis, self.basis)

    def residuals(self, values: Array) -> Array:
        """Return `M @ values`."""
        residuals = values - self._block_means(values)
        if self.basis.size:
            residuals -= self.basis @ (self.basis.T @ residuals)
        return residuals

    def directions(self, columns: Array) -> Array:
        """Give an orthonormal basis of what is left of these columns."""
        left = self.residuals(columns / nonzero(np.linalg.norm(columns, axis=0)))
        squares, rotation = np.linalg.eigh(left.T @ left)
        is_left = squares > NEGLIGIBLE
        return left @ (rotation[:, is_left] / np.sqrt(squares[is_left]))

    def removed(self) -> sparse.csr_array:
        """Give an orthonormal basis of all that is removed."""
        rows = np.arange(len(self.blocks))
        means = sparse.csr_array((self.sizes[self.blocks] ** -0.5, (rows, self.blocks)))
        return sparse.hstack([means, sparse.csr_array(self.basis)], format="csr")

    def row_variances(self, residual_squares: Array) -> Array:
        """Estimate each row's own variance s without bias, by solving diag(M diag(s) M) = the squares (Rao 1970).

        Single values are noisy, and can be negative. They are meant to be summed.
        """

        def expected_squares(variances: Array) -> Array:
            weighted = self.basis * variances[:, None]
            shared = 2 * self._block_means(weighted) + self.basis @ (self.basis.T @ weighted)
            from_all = self._block_means(variances) / self.sizes[self.blocks]
            return (1 - 2 * self.leverage) * variances + from_all + np.einsum("ij,ij->i", shared, self.basis)

        n_rows, unit = len(self.blocks), np.abs(residual_squares).max() or 1
        equations = LinearOperator((n_rows, n_rows), expected_squares, dtype=np.float64)
        # Blocks of two make the equations singular. They still have solutions, and any of them will do.
        return unit * minres(equations, residual_squares / unit, rtol=NEGLIGIBLE)[0]

    def _block_means(self, values: Array) -> Array:
        return group_means(values, self.blocks)[self.blocks]


def coded(covariate: Covariate) -> Array:
    """Give a covariate's columns of a design that has an intercept, as a dense matrix."""
    n_bytes = 8 * len(covariate.values) * covariate.n_levels
    require_memory(n_bytes, f"Coding obs[{covariate.name!r}]", "Merge its rare levels, or leave it out.")
    return Term.of(covariate).columns(covariate).toarray()
