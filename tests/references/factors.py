"""Print the answers of mofapy2, contrastive and scikit-learn for the folder that inputs.py wrote."""

import json
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from contrastive import CPCA
from mofapy2.run.entry_point import entry_point
from sklearn.decomposition import NMF, SparsePCA


def read(name):
    return pd.read_csv(Path(sys.argv[1], f"{name}.csv"), index_col=0)


def mofa():
    model = entry_point()
    model.set_data_options(scale_views=False, use_float32=False)
    views = np.split(read("two_views").to_numpy(copy=True), [200], axis=1)
    model.set_data_matrix([[view] for view in views], likelihoods=["gaussian"] * 2)
    model.set_model_options(factors=4, spikeslab_weights=True, ard_weights=True)
    model.set_train_options(convergence_mode="slow", iter=5000, seed=0)
    model.build()
    model.run()
    return {
        "total_variance_ratio": model.model.calculate_variance_explained(total=True)[0].tolist(),
        "factors_of_every_fourth": model.model.nodes["Z"].getExpectation()[::4].round(4).tolist(),
    }


def cpca(alpha):
    values, lineage = read("pbmc").to_numpy(), read("pbmc_obs")["lineage"]
    target, background = values[lineage == "T cell"], values[lineage == "B cell"]
    model = CPCA(n_components=3, standardize=False)
    scores = model.fit_transform(target, background, alpha_selection="manual", alpha_value=alpha)
    return scores.real[: 8 * (step := len(scores) // 8) : step].tolist()


def sparse_pca():
    centred = read("pbmc") - read("pbmc").mean()
    loadings = SparsePCA(4, alpha=10, random_state=0).fit(centred).components_.T
    captured = np.linalg.norm(centred @ np.linalg.qr(loadings)[0]) / np.linalg.norm(centred)
    return {"n_nonzero": int(np.count_nonzero(loadings)), "variance_ratio": captured**2}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answers = {
            "tools": {name: version(name) for name in ("mofapy2", "contrastive", "scikit-learn")},
            "mofa": mofa(),
            "cpca_scores_by_alpha": {alpha: cpca(alpha) for alpha in (0.5, 2, 10)},
            "sparse_pca": sparse_pca(),
            "nmf_error": NMF(5, tol=1e-8, max_iter=5000, random_state=0)
            .fit(read("pbmc"))
            .reconstruction_err_,
        }
    print(json.dumps(answers))
