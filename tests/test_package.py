import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import scpca_ext as sx
from scpca_ext.__main__ import main
from support import quietly

ROOT = Path(sx.__file__).parent
BELOW = {
    "_matrix": set(),
    "_linalg": {"_matrix"},
    "_methods": {"_linalg", "_matrix"},
    "_slots": {"_methods", "_matrix"},
    **{layer: {"_slots", "_methods"} for layer in ("tl", "pp", "get", "io")},
    "datasets": {"io"},
    "pl": {"get"},
}
FOREIGN = {
    "anndata": {"_linalg", "_methods"},
    "dask": set(BELOW) - {"_matrix"},
    "matplotlib": set(BELOW) - {"pl"},
}


def python(code, **environment):
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env={**os.environ, **environment}
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


@pytest.mark.parametrize("layer", [layer for layer in BELOW if (ROOT / layer).exists()])
def test_imports_go_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, inner, *_ in (f"{prefix}{alias.name}.".split(".") for alias in node.names):
                    assert layer not in FOREIGN.get(package, ()), path
                    if package == "scpca_ext" and inner in BELOW:
                        assert inner in {layer, *BELOW[layer]}, path


def test_heavy_packages_load_only_when_needed():
    report = "print(sorted({'scanpy', 'sklearn', 'matplotlib', 'dask', 'numba'} & set(sys.modules)))"
    assert python(f"import sys, scpca_ext; {report}") == "[]"
    fit = "scpca_ext.tl.pca_svd(anndata.AnnData(numpy.eye(9)))"
    assert python(f"import sys, anndata, numpy, scpca_ext; {fit}; {report}") == python(
        f"import sys, anndata; {report}"
    )


def test_kernels_compile_for_a_generic_cpu(tmp_path):
    code = """
import numpy as np, scpca_ext as sx
adata = sx.datasets.simulate_cells(600, 200)
adata.X = adata.X.log1p()
sx.tl.pca_svd(adata, 20, svd_solver="covariance_eigh")
expected = np.linalg.eigvalsh(np.cov(adata.X.toarray(), rowvar=False))[::-1][:20]
print(np.abs(adata.uns["pca"]["variance"] / expected - 1).max())
"""
    assert float(python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))) < 1e-5


def test_quickstart_on_the_bundled_cells(tmp_path, capsys):
    main(["--out", str(tmp_path / "figure.png")])
    assert "700 samples" in capsys.readouterr().out
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_quickstart_on_the_users_file(tmp_path, capsys):
    with quietly():
        sx.datasets.simulate_cells(300, 200, density=0.5).write_h5ad(tmp_path / "mine.h5ad")
    main([str(tmp_path / "mine.h5ad"), "--out", str(tmp_path / "figure.png")])
    assert "raw counts" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main([str(tmp_path / "figure.png")])
    assert "not a whole h5ad file" in capsys.readouterr().err
