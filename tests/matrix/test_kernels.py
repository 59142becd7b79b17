import numpy as np
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scpca_ext as sx
from scpca_ext._matrix import Operator, as_source, symmetric_times
from scpca_ext._matrix.blocks import skinny
from scpca_ext._matrix.blocks.banded import BandedBlock
from scpca_ext._matrix.blocks.canonical import thick_runs, to_blocks
from scpca_ext._matrix.blocks.panels import Panels
from scpca_ext._matrix.blocks.transpose import transpose
from scpca_ext._matrix.reductions import pairs


def whole_numbers(shape, density, *, is_sorted=True):
    """Their sums and products are exact in any order."""
    random = np.random.default_rng(0)
    matrix = sparse.random_array(shape, density=density, format="csr", dtype="f4", random_state=random)
    matrix.data[:] = random.integers(1, 9, matrix.nnz)
    return matrix if is_sorted else matrix[:, random.permutation(shape[1])]


shapes = st.tuples(st.integers(1, 40), st.integers(1, 300))


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    n_vectors=st.integers(1, 6),
    dtype=st.sampled_from(["f4", "f8"]),
    order=st.sampled_from("CF"),
    step=st.integers(1, 2),
)
def test_skinny_products_match_numpy(shape, n_vectors, dtype, order, step):
    random = np.random.default_rng(0)
    matrix = random.integers(-9, 9, shape).astype(dtype, order=order)[::step]
    left, right = (random.integers(-9, 9, (size, n_vectors)).astype(dtype) for size in matrix.shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skinny, "_LEAST_ENTRIES", 0)
        np.testing.assert_array_equal(skinny.times(matrix, right), matrix @ right)
        np.testing.assert_array_equal(skinny.transposed_times(matrix, left), matrix.T @ left)


@given(size=st.integers(1, 70), n_vectors=st.integers(1, 4), task_entries=st.sampled_from([7, 900, 10**6]))
def test_symmetric_products_match_numpy(size, n_vectors, task_entries):
    random = np.random.default_rng(0)
    half, vectors = (random.integers(-9, 9, (size, count)).astype(float) for count in (size, n_vectors))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "_TASK_ENTRIES", task_entries)
        np.testing.assert_array_equal(symmetric_times(half + half.T, vectors), (half + half.T) @ vectors)


@given(
    shape=st.tuples(st.integers(1, 70), st.sampled_from([1, 65, 2100])),
    density=st.sampled_from([0.02, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
    index=st.sampled_from([np.int32, np.int64]),
)
def test_overlaps_match_numpy(kernels, shape, density, dtype, index):
    random = np.random.default_rng(0)
    values, others = (random.integers(1, 9, (2, *shape)) * (random.random((2, *shape)) < density)).astype(
        dtype
    )
    matrix = sparse.csr_array(values)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    left, right = (pairs.Overlaps(as_source(one), dtype) for one in (matrix, others))
    rows, chosen = slice(shape[0] // 3, shape[0]), random.permutation(shape[0])[: left.width]
    expected = np.minimum(values[rows, None], others[chosen]).sum(axis=2)
    np.testing.assert_array_equal(left.between(rows, chosen, right), expected)


@given(
    rows=st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=6), is_sorted=st.booleans()
)
def test_repeated_entries_are_summed_wherever_they_lie(kernels, rows, is_sorted):
    indices = np.array([column for row in rows for column in (sorted(row) if is_sorted else row)], np.int32)
    indptr = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((np.ones(len(indices), "f4"), indices, indptr), (len(rows), 6))
    values = matrix.toarray()
    np.testing.assert_array_equal(Operator.plain(as_source(matrix)).gram(), values.T @ values)


@given(shape=shapes, bits=st.integers(0, 9), n_vectors=st.sampled_from([1, 4, 8]), is_sorted=st.booleans())
def test_products_in_bands_match_scipy(shape, bits, n_vectors, is_sorted):
    matrix = whole_numbers(shape, 0.3, is_sorted=is_sorted)
    left, right = (np.random.default_rng(1).integers(-3, 3, (size, n_vectors)) for size in shape)
    banded = to_blocks(matrix)[0].banded(bits)
    np.testing.assert_array_equal(banded.matmul(Panels(right, np.float32)), matrix @ right)
    np.testing.assert_array_equal(banded.rmatmul(left, np.float32), matrix.T @ left)
    np.testing.assert_array_equal(banded.normal(Panels(right, np.float32)), matrix.T @ (matrix @ right))


@given(shape=shapes, share=st.floats(0, 1), is_sorted=st.booleans())
def test_selected_columns_come_in_the_order_asked_for(shape, share, is_sorted):
    matrix = whole_numbers(shape, 0.6, is_sorted=is_sorted)
    columns = np.random.default_rng(1).permutation(shape[1])[: 1 + int(share * shape[1])]
    selected = to_blocks(matrix)[0].select_columns(columns)
    np.testing.assert_array_equal(selected.to_dense(), matrix.toarray()[:, columns])


@pytest.mark.parametrize("is_sorted", [True, False])
def test_long_rows_are_transposed_whole(is_sorted):
    matrix = whole_numbers((30, 20_001), 0.2, is_sorted=is_sorted)
    is_kept = np.arange(30) % 3 > 0
    labels = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    np.testing.assert_array_equal(
        transpose(to_blocks(matrix), labels).to_dense(), matrix.toarray()[is_kept].T
    )


@given(sizes=st.lists(st.tuples(st.integers(1, 20_000), st.integers(0, 2_000_000)), min_size=1, max_size=40))
def test_joining_thin_blocks_takes_each_once_and_in_order(sizes):
    runs = [range(len(sizes))[run] for run in thick_runs(sizes)]
    assert all(runs)
    assert [index for run in runs for index in run] == list(range(len(sizes)))


@pytest.mark.parametrize("n_rows", [400, 1700], ids=["transposed", "as it is"])
def test_lanczos_on_many_genes_matches_float64(n_rows):
    matrix = whole_numbers((n_rows, 6500), 0.02, is_sorted=False)
    matrix.data *= (1 + 100 / (1 + matrix.indices)).astype("f4")
    assert isinstance(as_source(matrix).for_products().raw_head(), BandedBlock)
    sx.tl.pca_svd(adata := AnnData(matrix), 5, svd_solver="lanczos")
    centred = matrix.toarray() - matrix.astype(float).mean(axis=0)
    expected = np.linalg.eigvalsh(centred @ centred.T)[::-1][:5] / (n_rows - 1)
    np.testing.assert_allclose(adata.uns["pca"]["variance"], expected, rtol=1e-5)
    np.testing.assert_allclose(adata.obsm["X_pca"], centred @ adata.varm["PCs"], atol=1e-3)
