"""Type aliases shared by every layer."""

from enum import Enum
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray


class Default(Enum):
    """Marks an argument that was left out, where `None` has a meaning of its own."""

    DEFAULT = "default"

    def __repr__(self) -> str:
        return "<default>"


DEFAULT = Default.DEFAULT
Array: TypeAlias = NDArray[Any]
Precision: TypeAlias = type[np.float32] | type[np.float64]
Seed: TypeAlias = int | np.random.Generator | None
SampleKey: TypeAlias = str | Default | None
Normalize: TypeAlias = Literal["log", "pearson", "shifted_clr", "tfidf", "vst"]
