"""The result shape that all methods share, also read from Scanpy's or anyone's embedding.

:func:`read_embedding` is the one reader: it pairs scores with loadings and statistics only as far as the
record of origin shows that they belong together.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import dense
from scpca_ext._util.arguments import require_count
from scpca_ext._util.types import Array

from .call import Call
from .entries import is_ours, is_partial, plain_params, read_entry, written_by
from .keys import METHOD_OF, METHODS, Keys, find_keys, keys_to_write, rival_keys
from .matrix import require_anndata
from .signature import Match, by_squares, moments, recognise, signature

SUPERSEDED = "superseded"  # Marks a fit whose scores a projection onto another has replaced.
_SCANPY_AXES = {"umap": "UMAP", "tsne": "tSNE"}
_FINGERPRINT_ROWS = 4096
_SAME_FOREIGN = 1e-3  # Relative error allowed in the variances of other tools, which compute them in float32.


@dataclass(frozen=True)
class Embedding:
    """Scores, with the loadings and stored statistics of the same components where those are known."""

    keys: Keys
    scores: Array
    moments: Array
    """The sums and sums of squares of the score columns."""
    match: Match
    info: Mapping[str, Any] = field(default_factory=dict)
    """The `.uns` entry, empty unless it describes these scores."""
    loadings: Array | None = None
    has_same_features: bool = True
    """Whether every feature with a loading is still there."""
    unpaired: str = ""
    """Why a stored fit is not read with these scores, as a sentence."""

    @property
    def method(self) -> str | None:
        """The method's name in `METHODS`, if it is one of them."""
        if is_ours(self.info):
            return METHOD_OF[self.info["origin"]["function"]]
        return "pca" if "variance_ratio" in self.info or self.keys.uns == "pca" else None

    @cached_property
    def params(self) -> Mapping[str, Any]:
        """The arguments of the fit."""
        return plain_params(self.info)

    @property
    def n_comps(self) -> int:
        """The number of stored components."""
        return int(self.scores.shape[1])

    def axis_name(self, component: int) -> str:
        """Name a column, numbered from 1, as the fit did."""
        if self.method:
            return f"{METHODS[self.method].axis}{self.match.components[component - 1] + 1}"
        name = self.keys.obsm.removeprefix("X_")
        return f"{_SCANPY_AXES.get(name, f'{name} ')}{component}"

    def columns(self, components: Any) -> Array:
        """Turn one or more component numbers into column positions."""
        why = f"the components in obsm[{self.keys.obsm!r}], numbered from 1"
        numbers = [components] if np.ndim(components) == 0 else list(components)
        if not numbers:
            raise ValueError("No components were given. Pass at least one, numbered from 1.")
        return np.array([require_count("component", n, 1, self.n_comps, why) - 1 for n in numbers])

    def columns_up_to(self, n_fitted: int) -> int:
        """Count the columns up to the last that is among the fit's first `n_fitted` components."""
        return int(np.flatnonzero(self.match.components < n_fitted).max(initial=-1)) + 1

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
            remedy = self.unpaired or "Pass the key of a fit on this object's features, such as key='pca'."
            raise KeyError(f"obsm[{self.keys.obsm!r}] has no loadings in varm[{self.keys.varm!r}]. {remedy}")
        return self.loadings

    def statistic(self, name: str) -> Array | None:
        """Return a stored statistic for each column. The user may have trimmed it along with the scores."""
        if (values := _numbers(self.info, name)) is None:
            return None
        n_fitted = len(self.info["origin"]["scores"]["squares"]) if is_ours(self.info) else len(values)
        if len(values) == n_fitted > self.match.components.max():
            return values[self.match.components]
        return values if len(values) == self.n_comps else None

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

    @property
    def fitted_variance(self) -> Array:
        """The stored variance of each column, or else that of its scores."""
        stored = self.statistic("variance")
        return self.score_variance if stored is None else stored

    @property
    def score_variance(self) -> Array:
        """The variance of each score column, as it is now."""
        return _variances(self.moments, len(self.scores))

    @property
    def score_squares(self) -> Array:
        """Each component's sum of squared scores."""
        return self.moments[1]

    @property
    def has_same_samples(self) -> bool:
        """Whether the rows are still those of the fit, in any order."""
        return self.match.has_all_rows

    @property
    def is_current(self) -> bool:
        """Whether the stored statistics still describe the object."""
        return self.has_same_samples and self.has_same_features

    @cached_property
    def fingerprint(self) -> str:
        """Identifies these scores, so that results derived from others can be told apart."""
        sample = self.scores[:: 1 + len(self.scores) // _FINGERPRINT_ROWS].astype(np.float32, order="C")
        return hashlib.sha256(repr(self.scores.shape).encode() + sample.tobytes()).hexdigest()[:16]

    def as_origin(self) -> dict[str, Any]:
        """Describe these scores as the input of another result, which also keeps their `fingerprint`."""
        return {"matrix": f"obsm/{self.keys.obsm}"}


def read_embedding(adata: AnnData, key: str) -> Embedding:
    """Read the result that `key` names."""
    require_anndata(adata)
    keys = find_keys(adata, key)
    scores = np.asarray(dense(adata.obsm[keys.obsm]))
    if scores.ndim != 2 or scores.dtype.kind not in "iuf" or not scores.size:
        raise ValueError(
            f"obsm[{keys.obsm!r}] is not a numeric samples x components matrix. Pass another key."
        )
    sums = moments(scores)

    def alone(why: str = "") -> Embedding:
        return Embedding(keys, scores, sums, Match.in_order(scores.shape[1], has_all_rows=True), unpaired=why)

    info, refit = read_entry(adata, keys.uns), "Fit again, and keep other embeddings under keys of their own."
    if is_partial(adata, keys.uns):
        return alone(
            f"uns[{keys.uns!r}] has lost parts, as when objects with different fits are joined. Fit again."
        )
    if is_ours(info) and written_by(info) not in METHOD_OF:
        return alone()
    if info.get(SUPERSEDED):
        return alone(f"A projection has replaced the scores of the fit in uns[{keys.uns!r}]. {refit}")
    if is_ours(info):
        match = recognise(scores, sums[1], info["origin"]["scores"])
    else:
        match = _match_foreign(_variances(sums, len(scores)), len(scores), info)
    if match is None:
        return alone(f"The scores have been changed since the fit in uns[{keys.uns!r}]. {refit}")
    if "components" in info:  # Scanpy's PCA of a matrix in `obsm`, which leaves older loadings in place.
        why = "It is a PCA of a matrix in obsm, not of the genes. Pass the key of one that is."
        return Embedding(keys, scores, sums, match, info, unpaired=why)
    if keys.varm not in adata.varm:
        return Embedding(keys, scores, sums, match, info)
    loadings, is_whole = _paired_loadings(np.asarray(dense(adata.varm[keys.varm])), match, info)
    why = "Those that are there belong to other components. Fit again." if loadings is None else ""
    return Embedding(keys, scores, sums, match, info, loadings, is_whole, why)


def write_embedding(call: Call, scores: Array, loadings: Array | None, info: dict[str, Any]) -> None:
    """Queue a result in place of the method's earlier one. `info` holds `params`, `origin` and the statistics."""
    method = METHOD_OF[call.function]
    keys = keys_to_write(method, call.key_added)
    scores = np.ascontiguousarray(scores)
    origin = {**info["origin"], "scores": signature(scores)}
    if loadings is not None:
        origin["loadings"] = signature(loadings[loadings.any(axis=1)])
    write_scores(call, method, keys, scores)
    call.write("varm", keys.varm, loadings)
    for rival in rival_keys(method, keys):
        call.write("varm", rival.varm, None)
    call.write_entry({**info, "params": {"method": method, **info["params"]}, "origin": origin})


def write_scores(call: Call, method: str, keys: Keys, scores: Array) -> None:
    """Queue scores. Scanpy's readers disagree on which layout to prefer, so only one may remain."""
    call.write("obsm", keys.obsm, scores)
    for rival in rival_keys(method, keys):
        call.write("obsm", rival.obsm, None)


def _match_foreign(variances: Array, n_obs: int, info: Mapping[str, Any]) -> Match | None:
    """Match another tool's scores to its variances, which is all the record that it keeps."""
    if (stored := _numbers(info, "variance")) is None or stored.ndim != 1:
        return Match.in_order(len(variances), has_all_rows=True)
    for factor in (1, (n_obs - 1) / n_obs):  # scikit-learn divides by n when it does not centre.
        if match := by_squares(variances * factor, stored, _SAME_FOREIGN):
            return match
    return Match.in_order(len(variances), has_all_rows=False) if len(variances) == len(stored) else None


def _paired_loadings(stored: Array, scores: Match, info: Mapping[str, Any]) -> tuple[Array | None, bool]:
    """Take the loadings of each score column, and tell whether all the fit's features are there."""
    used = stored[stored.any(axis=1)]
    squares = moments(used)[1]
    recorded = info["origin"].get("loadings", {}) if is_ours(info) else {}
    match: Match | None
    if "squares" in recorded and "count" in recorded:
        match = recognise(used, squares, recorded)
    else:
        is_unit = np.allclose(squares, 1, rtol=_SAME_FOREIGN) or "variance_ratio" not in info
        is_whole = len(used) == recorded["count"] if "count" in recorded else is_unit
        # With no signature, loadings are in the fit's order, or trimmed as the scores were.
        if stored.shape[1] == len(scores.components) <= scores.components.max():
            return stored, is_whole
        has_record = is_ours(info) or _numbers(info, "variance") is not None
        is_known = has_record or stored.shape[1] == len(scores.components)
        match = Match.in_order(stored.shape[1], has_all_rows=is_whole) if is_known else None
    if match is None or not np.isin(scores.components, match.components).all():
        return None, True
    columns = (scores.components[:, None] == match.components).argmax(axis=1)
    signs = scores.signs * match.signs[columns]
    if np.array_equal(columns, np.arange(len(columns))) and (signs > 0).all():
        return stored[:, : len(columns)], match.has_all_rows
    return stored[:, columns] * signs + 0.0, match.has_all_rows


def _numbers(info: Mapping[str, Any], name: str) -> Array | None:
    """Read an array of statistics. Other tools keep other things under these names, such as muon's dicts."""
    values = info.get(name)
    is_array = isinstance(values, np.ndarray | list) and np.ndim(values) and len(values)
    return np.asarray(values, np.float64) if is_array else None


def _variances(sums: Array, n_obs: int) -> Array:
    with np.errstate(invalid="ignore"):
        return np.maximum(sums[1] - sums[0] ** 2 / n_obs, 0) / max(1, n_obs - 1)
