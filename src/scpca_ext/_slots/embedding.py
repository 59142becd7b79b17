"""The result shape that all methods share, also read from Scanpy's or anyone's embedding."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import dense
from scpca_ext._util import parallel
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Array

from .call import Call
from .entries import read_entry
from .keys import METHODS, Keys, find_keys, keys_to_write, rival_keys
from .matrix import require_anndata

SUPERSEDED = "superseded"  # Marks a fit whose scores a projection onto another has replaced.
_FINGERPRINT_ROWS = 4096
_UNCHANGED = 1e-4  # Relative change in a sum of squares that a change of type can cause.
_UNCHANGED_FOREIGN = 1e-3  # Other tools compute their variances in float32.


@dataclass(frozen=True)
class Embedding:
    """Scores, with loadings and stored statistics where the method has them."""

    keys: Keys
    scores: Array
    loadings: Array | None
    info: Mapping[str, Any]
    """The `.uns` entry, empty if there is none."""

    @property
    def method(self) -> str | None:
        """The method's name in `METHODS`, if it is one of them."""
        if self.params.get("method") in METHODS:
            return str(self.params["method"])
        return "pca" if "variance_ratio" in self.info or self.keys.uns == "pca" else None

    @property
    def params(self) -> Mapping[str, Any]:
        """The arguments of the fit."""
        return self.info.get("params", {})

    @property
    def n_comps(self) -> int:
        """The number of stored components."""
        return int(self.scores.shape[1])

    def axis_name(self, component: int) -> str:
        """Name a component, numbered from 1."""
        if self.method:
            return f"{METHODS[self.method].axis}{component}"
        return f"{self.keys.obsm.removeprefix('X_')} {component}"

    def columns(self, components: Any) -> Array:
        """Turn one or more component numbers into column positions."""
        why = f"the components in obsm[{self.keys.obsm!r}], numbered from 1"
        numbers = [components] if np.ndim(components) == 0 else list(components)
        if not numbers:
            raise ValueError("No components were given. Pass at least one, numbered from 1.")
        return np.array([require_count("component", n, 1, self.n_comps, why) - 1 for n in numbers])

    def leading(self, n_pcs: int | None, default: int | None = None) -> Array:
        """Return the first `n_pcs` score columns, all finite."""
        if n_pcs is None:
            n_pcs = min(self.n_comps, default or self.n_comps)
        require_count("n_pcs", n_pcs, 1, self.n_comps, f"the components in obsm[{self.keys.obsm!r}]")
        if not np.isfinite(self.score_squares[:n_pcs]).all():
            raise ValueError(f"obsm[{self.keys.obsm!r}] has NaN or infinite values. Remove those samples.")
        return self.scores[:, :n_pcs]

    def leading_variances(self, n_pcs: int) -> Array:
        """Return the variances of the first score columns, which must not all be zero."""
        if not self.score_variance[:n_pcs].any():
            raise ValueError(f"obsm[{self.keys.obsm!r}] has no variance. Pass another `key`.")
        return self.score_variance[:n_pcs]

    def require_loadings(self) -> Array:
        """Return the loadings, or say why there are none."""
        if self.loadings is None:
            raise KeyError(
                f"obsm[{self.keys.obsm!r}] has no loadings in varm[{self.keys.varm!r}]. "
                "Pass the key of a fit on this object's features, such as key='pca'."
            )
        return self.loadings

    def statistic(self, name: str) -> Array | None:
        """Return a stored per-component statistic, if it covers every component."""
        values = np.asarray(self.info.get(name, ()), np.float64)
        return values[: self.n_comps] if len(values) >= self.n_comps else None

    @cached_property
    def variance_ratio(self) -> Array | None:
        """Each component's share of the total in the data of the fit."""
        ratio = self.statistic("variance_ratio")
        return ratio.mean(axis=1) if ratio is not None and ratio.ndim == 2 else ratio

    @property
    def denominator(self) -> str:
        """What `variance_ratio` is a share of."""
        if not self.params.get("zero_center", True):
            return "total sum of squares"
        return METHODS[self.method or "pca"].denominator

    @cached_property
    def score_variance(self) -> Array:
        """The variance of each score column, as it is now."""
        n_obs = len(self.scores)
        centred = self.score_squares - self._moments[0] ** 2 / n_obs
        return np.maximum(centred, 0) / max(1, n_obs - 1)

    @cached_property
    def _moments(self) -> Array:
        return _moments(self.scores)

    @property
    def score_squares(self) -> Array:
        """Each component's sum of squared scores."""
        return self._moments[1]

    @cached_property
    def has_same_samples(self) -> bool:
        """Whether the scores are still those of the fit, in any order."""
        n_obs = len(self.scores)
        if fit := self.info.get("fit"):
            return fit["n_obs"] == n_obs and _matches(self.score_squares, fit["score_squares"], _UNCHANGED)
        if (variance := self.statistic("variance")) is None:
            return True
        # scikit-learn divides by n when it does not centre.
        divisors = (1, (n_obs - 1) / n_obs)
        return any(_matches(self.score_variance * ratio, variance, _UNCHANGED_FOREIGN) for ratio in divisors)

    @cached_property
    def has_same_features(self) -> bool:
        """Whether every feature with a loading is still there."""
        if self.loadings is None:
            return True
        fit = self.info.get("fit")
        if fit and "n_features" in fit:
            return bool(self.loadings.any(axis=1).sum() == fit["n_features"])
        return _matches(_moments(self.loadings)[1], np.ones(self.n_comps), _UNCHANGED_FOREIGN)

    @property
    def is_current(self) -> bool:
        """Whether the stored statistics still describe the object."""
        return self.has_same_samples and self.has_same_features

    @cached_property
    def fingerprint(self) -> str:
        """Identifies these scores, so that results derived from others can be told apart."""
        sample = self.scores[:: 1 + len(self.scores) // _FINGERPRINT_ROWS].astype(np.float32, order="C")
        return hashlib.sha256(repr(self.scores.shape).encode() + sample.tobytes()).hexdigest()[:16]


def read_embedding(adata: AnnData, key: str) -> Embedding:
    """Read the result that `key` names."""
    require_anndata(adata)
    keys = find_keys(adata, key)
    info = read_entry(adata, keys.uns)
    scores = np.asarray(dense(adata.obsm[keys.obsm]))
    if scores.ndim != 2 or scores.dtype.kind not in "iuf" or not scores.size:
        raise ValueError(
            f"obsm[{keys.obsm!r}] is not a numeric samples x components matrix. Pass another key."
        )
    loadings = np.asarray(adata.varm[keys.varm])[:, : scores.shape[1]] if keys.varm in adata.varm else None
    if info.get(SUPERSEDED):
        return Embedding(keys, scores, None, {})
    return Embedding(keys, scores, loadings, info)


def write_embedding(
    call: Call,
    method: str,
    key_added: str | None,
    scores: Array,
    loadings: Array | None,
    info: dict[str, Any],
) -> None:
    """Queue a result in place of the method's earlier one. `info` holds `params` and the statistics."""
    keys = keys_to_write(method, key_added)
    scores = np.ascontiguousarray(scores)
    fit = {"n_obs": len(scores), "score_squares": _moments(scores)[1]}
    if loadings is not None:
        fit["n_features"] = int(loadings.any(axis=1).sum())
    write_scores(call, method, keys, scores)
    call.write("varm", keys.varm, loadings)
    for rival in rival_keys(method, keys):
        call.write("varm", rival.varm, None)
    params = {"method": method, **info["params"]}
    call.write_entry(keys.uns, None, {**info, "params": params, "fit": fit})


def write_scores(call: Call, method: str, keys: Keys, scores: Array) -> None:
    """Queue scores. Scanpy's readers disagree on which layout to prefer, so only one may remain."""
    call.write("obsm", keys.obsm, scores)
    for rival in rival_keys(method, keys):
        call.write("obsm", rival.obsm, None)


def _moments(matrix: Array) -> Array:
    """Return the columns' sums and sums of squares."""

    def part(rows: slice) -> Array:
        block = matrix[rows].astype(np.float64)
        with np.errstate(invalid="ignore"):
            return np.array([np.ones(len(block)) @ block, np.einsum("ij,ij->j", block, block)])

    return np.sum(parallel.run(part, parallel.spans(len(matrix), 4096)), axis=0)


def _matches(actual: Array, expected: Array, tolerance: float) -> bool:
    expected = np.asarray(expected)[: len(actual)]
    return len(expected) == len(actual) and np.allclose(
        actual, expected, rtol=tolerance, atol=1e-10 * expected.max()
    )
