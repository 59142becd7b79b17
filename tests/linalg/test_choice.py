import pytest

from scpca_ext._linalg.choice import choose_solver


@pytest.mark.parametrize(
    ("shape", "density", "n_comps", "expected"),
    [
        ((30, 20), 1, 10, "full"),
        ((100_000, 2000), 0.1, 50, "covariance_eigh"),
        ((100_000, 2000), 0.1, 2, "lanczos"),
        ((60_000, 2000), 1, 50, "covariance_eigh"),
        ((500, 20_000), 1, 50, "covariance_eigh"),
        ((20_000, 20_000), 0.06, 50, "lanczos"),
        ((8000, 8000), 1, 50, "lanczos"),
    ],
)
def test_choice_follows_shape_density_and_count(shape, density, n_comps, expected):
    n_entries = int(shape[0] * shape[1] * density)
    assert choose_solver(shape, n_entries, n_comps, is_sparse=density < 1, in_memory=True) == expected


def test_passes_over_a_file_count_against_lanczos():
    choices = [
        choose_solver((10**6, 5000), 3 * 10**8, 10, is_sparse=True, in_memory=held) for held in (True, False)
    ]
    assert choices == ["lanczos", "covariance_eigh"]
