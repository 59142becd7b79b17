"""What was done about batch before a check. The verdict takes it into account, and the advice does not repeat it."""

from dataclasses import dataclass

from scpca_ext._methods.stats.covariates import Covariate


@dataclass(frozen=True)
class History:
    """The default is an uncorrected embedding."""

    is_integrated: bool = False
    removed: tuple[str, ...] = ()
    """The columns that were integrated or regressed out. Another tool leaves no record of them."""
    kept: tuple[Covariate, ...] = ()
    """Labels whose differences were left on purpose. Batches are compared only within them."""
    has_controls: bool = False
    unrelated_to: str = ""
    """The uncorrected PCA, if the embedding holds nothing of it."""
