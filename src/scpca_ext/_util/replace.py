"""Writing a file so that no source is harmed, and a failure keeps what was there."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def require_no_source(target: Path, sources: Iterable[Path]) -> None:
    """Refuse to write over, around or into a file or folder that a matrix is read from."""
    target = target.resolve()
    for source in sources:
        is_same = target.exists() and source.exists() and target.samefile(source)
        if is_same or source.resolve().is_relative_to(target) or target.is_relative_to(source.resolve()):
            raise ValueError(
                f"Writing to {target} would destroy {source}, which holds the matrix. Choose a new name."
            )


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `target` only once the writing has ended well."""
    target = target.resolve()
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as folder:
        yield (new := Path(folder, "new"))
        if not target.exists():
            new.rename(target)
            return
        shutil.copymode(target, new)
        if not (new.is_dir() and target.is_dir()):
            new.replace(target)
            return
        old = target.rename(Path(folder, "old"))  # No system swaps two folders in one step.
        try:
            new.rename(target)
        except BaseException:
            old.rename(target)
            raise
