"""What a matrix in files answers to code that takes it for one in memory."""

import sys
from itertools import islice
from traceback import walk_stack
from typing import Any, NoReturn

import anndata as ad

_STILL_ON_DISK = (
    "The matrix is still in its files. The functions of scpca_ext read it there, and `tl.pca_svd` can "
    "normalise it and choose genes. For any other, load it with `adata.to_memory()`, or a part with "
    "`adata[cells, genes].to_memory()`."
)


class StillOnDisk(ad.abc.CSRDataset):
    """Refuses whatever needs all values at once, and says how to load them."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_STILL_ON_DISK)

    append = __array__ = __gt__ = __ge__ = __lt__ = __le__ = __add__ = __sub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __matmul__ = __rmatmul__ = __pow__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"There is no {name!r}. {_STILL_ON_DISK}")

    @property
    def group(self) -> NoReturn:
        """Refuse: there is no one open group."""
        raise AttributeError(_STILL_ON_DISK)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Scanpy's steps choose their code with `functools.singledispatch`, which asks for nothing but this.
        # For a type that they do not know, they then raise an error without a message.
        if (asker := sys._getframe(1)).f_globals.get("__name__") == "functools":
            callers = islice(walk_stack(asker.f_back), 2)  # A decorator may stand between.
            if any(frame.f_globals.get("__name__", "").startswith("scanpy.") for frame, _ in callers):
                self._refuse()
        return type(self)
