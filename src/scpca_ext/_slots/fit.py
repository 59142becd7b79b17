"""A stored fit, ours or Scanpy's, as one typed object. No other code looks into its entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData

from scpca_ext._matrix import Recipe
from scpca_ext._methods.counts.value_scale import ValueScale
from scpca_ext._methods.stats.covariates import Term, balancing_weights, fit_design
from scpca_ext._util.arguments import as_list
from scpca_ext._util.types import Array

from . import origin
from .annotations import covariate, factor
from .correction import Correction
from .entries import is_ours, plain_params, read_entry, written_by
from .excerpt import Excerpt
from .keys import FITTED, METHOD_OF, RESULTS
from .matrix import RAW
from .normalization import Remembered, cell_column, read_normalization

SUPERSEDED = "superseded"  # Marks a fit whose scores a projection onto another has replaced.


@dataclass(frozen=True)
class Settings:
    """What a fit read, and how it standardised that."""

    layer: str | None = None
    """A layer, `RAW`, or `None` for `X`."""
    normalize: str | None = None
    missing: str | None = None
    zero_center: bool = True
    scale: bool = False
    max_value: float | None = None
    regress_out: Sequence[str] = ()
    factors: Mapping[str, bool] = field(default_factory=dict, compare=False)
    """Whether each regressed column was read as labels, where that is settled."""
    balance_by: str | None = None

    def recipe(self, adata: AnnData, fitted: Array | None = None) -> tuple[Recipe, list[Term]]:
        """Read the columns that these settings name, for the `fitted` samples."""
        covariates = [covariate(adata, key, categorical=self.factors.get(key)) for key in self.regress_out]
        terms, design = fit_design(covariates) if covariates else ([], None)
        if design and fitted is not None:
            design = design.take(fitted)
        weights = None
        if self.balance_by is not None:
            groups = factor(adata, self.balance_by)
            weights = balancing_weights(groups if fitted is None else groups.take(fitted))
        return Recipe(self.zero_center, self.scale, self.max_value, design, weights), terms

    def regressing(self, batch_keys: Sequence[str], others: Sequence[str] = ()) -> "Settings":
        """Add columns to those that are regressed out. Batches count as labels, however they are coded."""
        names = tuple(as_list([*self.regress_out, *batch_keys, *others]))
        return replace(self, regress_out=names, factors={**self.factors, **dict.fromkeys(batch_keys, True)})


@dataclass(frozen=True)
class Fit:
    """What `uns[key]` says of an embedding. Without an entry it is false, and has only defaults."""

    key: str
    _entry: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def behind(cls, adata: AnnData, key: str) -> "Fit":
        """Read what last wrote scores under a key, whatever has become of them: a fit, or else a projection."""
        entry = read_entry(adata, key)
        if not entry or entry.get(SUPERSEDED):
            entry = read_entry(adata, RESULTS["project"].entry_key(key))
        return cls(key, entry)

    def __bool__(self) -> bool:
        return bool(self._entry)

    @property
    def is_ours(self) -> bool:
        """Whether this package wrote it."""
        return is_ours(self._entry)

    @property
    def method(self) -> str | None:
        """The method's name in `METHODS`, if it is one of them."""
        if self.is_ours:
            return METHOD_OF.get(str(written_by(self._entry)))
        return "pca" if "variance_ratio" in self._entry or self.key == "pca" else None

    @cached_property
    def id(self) -> str | None:
        """Identifies the fit, whatever happens to the object. Where none was recorded, its sizes serve."""
        sizes = self.signature("scores").get("squares", self.statistic("variance"))
        return self._origin.get("id") or (None if sizes is None else origin.digest(sizes.tolist()))

    @cached_property
    def settings(self) -> Settings:
        """The arguments that all fits share."""
        names = "normalize", "missing", "zero_center", "scale", "max_value", "balance_by"
        terms = self.result("model", {}).get("terms", {}).values()
        return Settings(
            RAW if self.argument("use_raw") else self.argument("layer"),
            regress_out=tuple(self.argument("regress_out") or ()),
            factors={term["name"]: term.get("levels") is not None for term in terms if "name" in term},
            **{name: self._params[name] for name in names if name in self._params},
        )

    @property
    def parent(self) -> str | None:
        """The key of the embedding that it was made from, if it was not made from a matrix."""
        matrix = self._origin.get("matrix", "")
        return matrix.removeprefix("obsm/") if matrix.startswith("obsm/") else self.argument("use_rep")

    @property
    def parent_id(self) -> str | None:
        """The id that this embedding had then."""
        return self._origin.get("fit")

    @property
    def knows_lineage(self) -> bool:
        """Whether it recorded any correction behind its values, as other tools and formats 1 and 2 do not."""
        return "id" in self._origin

    @cached_property
    def correction(self) -> Correction | None:
        """The correction that it recorded."""
        return Correction.load(self._origin.get("correction", {}))

    @cached_property
    def excerpt(self) -> Excerpt | None:
        """Of the values that it read. A PCA keeps none, as it is checked against its scores."""
        return Excerpt.load(self._origin.get("excerpt"))

    @cached_property
    def normalization(self) -> Remembered | None:
        """How it made its values from counts."""
        name = self.settings.normalize if self.is_ours else None
        return read_normalization(self.result("normalization", {}), name, self.key) if name else None

    @property
    def value_scale(self) -> ValueScale | None:
        """The scale of the prepared values that it read."""
        stored = self.result("value_scale", {})
        if not {"kind", "total", "part"} <= set(stored):
            return None
        return ValueScale(str(stored["kind"]), float(stored["total"]), float(stored["part"]))

    @property
    def n_obs(self) -> int | None:
        """The number of samples that it scored."""
        return self.signature("scores").get("count")

    @property
    def n_fitted(self) -> int | None:
        """The number of samples that it learnt from."""
        return self._origin.get("n_fitted", self.n_obs)

    @property
    def has_model(self) -> bool:
        """Whether new samples can be placed in it."""
        return self.method == "pca" and "model" in self._entry

    @property
    def has_cell_mask(self) -> bool:
        """Whether `mask_obs` left cells out."""
        return self.is_ours and bool(self.argument("mask_obs"))

    def fitted_cells(self, adata: AnnData) -> Array | None:
        """Mark the cells that it learnt from, unless that was all."""
        return cell_column(adata, self.key, FITTED, bool) if self.has_cell_mask else None

    def given_genes(self, adata: AnnData) -> Array | None:
        """Find the genes that it was given, if they are still in their places."""
        recorded = self._origin.get("genes", {})
        if (given := recorded.get("positions")) is None or given.max() >= adata.n_vars:
            return None
        return given if origin.of_names(adata.var_names[given])["digest"] == recorded.get("digest") else None

    def signature(self, of: str) -> Mapping[str, Any]:
        """Return the record of its `'scores'` or `'loadings'`."""
        return self._origin.get(of, {})

    def argument(self, name: str) -> Any:
        """Return an argument that is particular to its method."""
        return self._params.get(name)

    def result(self, name: str, default: Any = None) -> Any:
        """Return a result that is particular to its method."""
        return self._entry.get(name, default)

    def statistic(self, name: str) -> Array | None:
        """Read an array of statistics. Other tools keep other things under these names, such as muon's dicts."""
        values = self._entry.get(name)
        is_array = isinstance(values, np.ndarray | list) and np.ndim(values) and len(values)
        return np.asarray(values, np.float64) if is_array else None

    @cached_property
    def _params(self) -> Mapping[str, Any]:
        return plain_params(self._entry)

    @property
    def _origin(self) -> Mapping[str, Any]:
        return self._entry["origin"] if self.is_ours else {}
