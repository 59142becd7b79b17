"""The folder of results, in which only files that an earlier run wrote are ever replaced."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from scpca_ext._util.log import listing
from scpca_ext._util.replace import require_no_source

_MANIFEST = ".scpca_ext.json"
_FORMULA = r"^([=+\-@\t\r])"  # What a spreadsheet would take for one.


@contextmanager
def filling(folder: Path, names: Iterable[str], inputs: list[Path]) -> Iterator[Path]:
    """Give a scratch folder, whose files move to `folder` if all ends well. They may have any of these `names`."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"--out must be a folder, and {folder} is a file. Choose another.")
    manifest, names = folder / _MANIFEST, list(names)
    earlier = json.loads(manifest.read_text("utf-8")) if manifest.exists() else {}

    def replaceable() -> list[Path]:
        present = [name for name in names if (folder / name).exists()]
        for name in present:
            require_no_source(folder / name, inputs)
        if foreign := [name for name in present if earlier.get(name) != _checksum(folder / name)]:
            raise FileExistsError(
                f"{folder} has {listing(foreign, 3)}, which this command did not write, or which was changed since. "
                "Choose another --out, or move that away."
            )
        return [folder / name for name in present]

    replaceable()
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".unfinished.", dir=folder) as scratch:
            yield Path(scratch)
            written = {name: _checksum(Path(scratch, name)) for name in names if Path(scratch, name).exists()}
            for path in replaceable():
                path.unlink()
            manifest.write_text(json.dumps(written), "utf-8")
            for name in written:
                (folder / name).parent.mkdir(exist_ok=True)
                Path(scratch, name).rename(folder / name)
    except BaseException:
        with suppress(OSError):
            if is_new:
                folder.rmdir()
        raise


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in which no text can become a formula."""

    def as_text(values: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(values):
            return values
        return values.astype("string").str.replace(_FORMULA, r"'\1", regex=True)

    table.apply(as_text).to_csv(path, index=False, encoding="utf-8-sig")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
