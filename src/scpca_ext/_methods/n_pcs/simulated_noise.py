"""The spectra of simulated noise, for parallel analysis."""

from collections.abc import Callable, Iterator

import numpy as np

from scpca_ext._linalg.svd import noise_eigenvalues
from scpca_ext._matrix import Operator, Recipe, Source, as_source, shuffled_columns, standardize
from scpca_ext._methods.pca.fit import Pca
from scpca_ext._util.memory import require_memory
from scpca_ext._util.progress import progress
from scpca_ext._util.types import Array


def null_spectra(draws: Iterator[Operator], count: int, n_draws: int, random: np.random.Generator) -> Array:
    """Give the `count` leading eigenvalues of each draw, one draw a row."""
    spectra = np.zeros((n_draws, count))
    with progress("simulating noise", n_draws, "draws") as tracker:
        for spectrum, stream in zip(spectra, random.spawn(n_draws), strict=True):
            values = noise_eigenvalues(next(draws), count, stream)
            spectrum[: len(values)] = values
            tracker.advance()
    return spectra


def _permuted(source: Source, recipe: Recipe, pca: Pca, random: np.random.Generator) -> Iterator[Operator]:
    for copy in shuffled_columns(source, random):
        yield standardize(copy, recipe, pca.matrix.dtype)[0]


def _gaussian(source: Source, recipe: Recipe, pca: Pca, random: np.random.Generator) -> Iterator[Operator]:
    """Yield Bartlett's triangular factor of a Gaussian matrix, which has its spectrum at far fewer rows."""
    n_rows = source.shape[0]
    n_columns = int(np.count_nonzero(pca.feature_variances))
    degrees_of_freedom = n_rows - pca.matrix.design.rank()
    if recipe.weights is not None:  # Kish's effective sample size.
        degrees_of_freedom = max(1, round(degrees_of_freedom / np.mean(recipe.weights**2)))
    size = min(degrees_of_freedom, n_columns)
    require_memory(12 * size * n_columns, "Each Gaussian draw", "Use method='edge'.")
    while True:
        factor = np.triu(random.standard_normal((size, n_columns), np.float32))
        np.fill_diagonal(factor, np.sqrt(random.chisquare(degrees_of_freedom - np.arange(size))))
        factor *= np.sqrt(n_rows - 1) / np.linalg.norm(factor, axis=0)
        yield Operator.plain(as_source(factor))


def _sign_flipped(source: Source, _: Recipe, pca: Pca, random: np.random.Generator) -> Iterator[Operator]:
    n_rows, n_columns = source.shape
    require_memory(14 * n_rows * n_columns, "Flipping signs", "Use method='edge' or 'permute'.")
    values = pca.matrix.to_array(np.float32)
    while True:
        packed = random.integers(256, size=-(-values.size // 8), dtype=np.uint8)
        bits = np.unpackbits(packed, count=values.size).view(np.int8).reshape(values.shape)
        yield Operator.plain(as_source(values * (1 - 2 * bits)))


NULLS: dict[str, Callable[[Source, Recipe, Pca, np.random.Generator], Iterator[Operator]]] = {
    "permute": _permuted,
    "gaussian": _gaussian,
    "signflip": _sign_flipped,
}
