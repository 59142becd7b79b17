"""The row factor of a low-rank offset: an intercept, covariates, or any tall matrix."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from scpca_ext._util.arrays import equilibrated, nonzero
from scpca_ext._util.types import Array

_COLLINEAR = 1e-11  # Relative eigenvalue of a correlation matrix that counts as zero.


def dense(matrix: Any) -> Array:
    """Return a small dense or sparse matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@dataclass(frozen=True)
class Design:
    """An n x q matrix, dense or CSR. `None` is the intercept alone, which takes no memory."""

    n_rows: int
    matrix: Any = None
    n_given: int = 0
    """How many of the last columns have coefficients that are given, not fitted."""

    @property
    def n_terms(self) -> int:
        """The number of columns."""
        return 1 if self.matrix is None else int(self.matrix.shape[1])

    def __getitem__(self, rows: slice | Array) -> Any:
        if self.matrix is not None:
            return self.matrix[rows]
        return np.ones((len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows), 1))

    def times(self, rows: slice, coefficients: Array) -> Array:
        """Return `D[rows] @ coefficients`, or for the intercept the one row that they all equal."""
        return coefficients if self.matrix is None else self.matrix[rows] @ coefficients

    def gram(self) -> Array:
        """Return DᵀD."""
        if self.matrix is None:
            return np.full((1, 1), float(self.n_rows))
        return dense(self.matrix.T @ self.matrix)

    def unestimable(self) -> Array:
        """Return, as rows, the combinations of coefficients that collinear columns leave undetermined."""
        cosines, lengths = equilibrated(self.gram())
        values, vectors = np.linalg.eigh(cosines)
        directions = vectors[:, values <= _COLLINEAR * values[-1]].T / nonzero(lengths)
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def rank(self) -> int:
        """Count the independent columns that are fitted: the degrees of freedom that they take."""
        if self.n_given:
            return Design(self.n_rows, self.matrix[:, : -self.n_given]).rank()
        return self.n_terms - len(self.unestimable())

    def scale_rows(self, factors: Array) -> "Design":
        """Multiply each row by its factor."""
        if self.matrix is None:
            return Design(self.n_rows, factors[:, None])
        return replace(self, matrix=sparse.diags_array(factors) @ self.matrix)

    def take(self, mask: Array) -> "Design":
        """Keep the rows that a boolean mask marks."""
        rows = np.flatnonzero(mask)
        return replace(self, n_rows=len(rows), matrix=None if self.matrix is None else self.matrix[rows])

    def beside(self, given: "Design") -> "Design":
        """Append columns whose coefficients are given."""
        parts = [self[:], given[:]]
        if any(map(sparse.issparse, parts)):
            return Design(self.n_rows, sparse.hstack([*map(sparse.csr_array, parts)], "csr"), given.n_terms)
        return Design(self.n_rows, np.hstack(parts), given.n_terms)

    def reach(self, coefficients: Array) -> Array:
        """Bound the magnitude of each column of `D @ coefficients`."""
        if self.matrix is None:
            return np.abs(coefficients[0])
        magnitudes = sparse.csr_array(abs(self.matrix))
        weights = np.abs(coefficients)
        by_term = dense(magnitudes.max(axis=0)).ravel()[:, None] * weights
        # A row has few non-zero terms, however many levels its factors have.
        return np.sort(by_term, axis=0)[-np.diff(magnitudes.indptr).max() :].sum(axis=0)


def least_squares(gram: Array, cross: Array) -> Array:
    """Solve the normal equations DᵀD B = DᵀX, also where the columns of D are collinear."""
    cosines, lengths = equilibrated(gram)
    divisors = nonzero(lengths)[:, None]
    return np.linalg.pinv(cosines, rtol=_COLLINEAR, hermitian=True) @ (cross / divisors) / divisors
