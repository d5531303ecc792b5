import json

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits

import rmlop_dask as rmlop
from rmlop_dask import InputError, smooth
from rmlop_dask.cli.text import describe
from rmlop_dask.method.tables.groups import cover, nearest_rows


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def sphere(rng, rows, dimension):
    points = rng.normal(size=(rows, dimension + 1))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def waves(rng, rows=2000, columns=24):
    """A surface that curls through all columns."""
    return np.cos(rng.uniform(0, 2, (rows, 2)) @ rng.normal(size=(2, columns)) + rng.uniform(0, 6, columns))


def left_of_the_noise(clean, sigma, rng, unit=1.0, **options):
    noisy = (clean + sigma * rng.normal(size=clean.shape)) * unit
    return rms((smooth(noisy, **options).points / unit - clean) / sigma)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_search_is_exact_and_groups_cover_every_row(rng):
    rows = (rng.normal(size=(900, 12)) * rng.choice([1, 8], (900, 1))).astype(np.float32)
    distances = np.linalg.norm(rows[:100, None] - rows, axis=2)
    found = np.take_along_axis(distances, nearest_rows(rows, rows[:100], 20), 1)
    np.testing.assert_allclose(found, np.sort(distances)[:, :20], atol=0.01)
    groups = cover(rows, 32)
    assert set(groups.members) == set(range(900))
    assert len(groups.members) < 4.6 * 900


@pytest.mark.parametrize(("dimension", "columns"), [(1, 4), (2, 4), (3, 4), (2, 10), (2, 300)])
def test_a_sphere_loses_nearly_all_noise_across_it(rng, dimension, columns):
    clean = np.pad(sphere(rng, 3000, dimension), [(0, 0), (0, columns - dimension - 1)])
    assert left_of_the_noise(clean, 0.02, rng) < (dimension / columns) ** 0.5 + 0.07


@pytest.mark.parametrize(("dimension", "columns", "sigma"), [(1, 5, 0.05), (2, 6, 0.002), (2, 4, 0.0005), (3, 8, 0.02)])
def test_rows_come_close_to_a_curved_manifold(rng, dimension, columns, sigma):
    def distances(rows):
        radii, rest = (np.linalg.norm(part, axis=1) for part in np.split(rows, [dimension + 1], axis=1))
        return np.hypot(radii - 1, rest)

    rows = np.pad(sphere(rng, 5000, dimension), [(0, 0), (0, columns - dimension - 1)])
    rows += rng.normal(0, sigma, rows.shape)
    assert rms(distances(smooth(rows).points)) < 0.3 * rms(distances(rows))


def test_columns_that_are_a_sheets_own_coordinates_are_not_taken_for_noise(rng):
    places = rng.random((3000, 2))
    assert left_of_the_noise(np.c_[places, 0.1 * np.sin(4 * places[:, 0]), np.zeros((3000, 2))], 0.003, rng) < 0.7


@pytest.mark.parametrize(("share", "most"), [(0.3, 0.78), (0.1, 0.9), (0.03, 1.0)])
def test_real_digits_gain_even_where_they_vary_more_than_the_noise(rng, share, most):
    digits = load_digits().data
    assert left_of_the_noise(digits, share * rms(digits - digits.mean(0)), rng) < most


@pytest.mark.parametrize("kind", ["units", "columns", "rows"])
def test_uneven_noise_needs_no_preparation(rng, kind):
    clean, sigma, unit = waves(rng), 0.03, 1.0
    if kind == "units":
        unit = 10.0 ** rng.uniform(-3, 3, 24)
    else:
        sigma = sigma * (np.r_[8, 8, np.ones(22)] if kind == "columns" else rng.choice([1, 1, 1, 5], (2000, 1)))
    assert left_of_the_noise(clean, sigma, rng, unit) < 0.38  # the noise along the surface alone is 0.29


@pytest.mark.parametrize("kind", ["noise", "sphere", "cube", "units"])
def test_rows_with_no_manifold_stay_and_the_summary_says_so(rng, kind):
    rows = {
        "noise": rng.normal(size=(1500, 20)),
        "sphere": sphere(rng, 1500, 10) + rng.normal(0, 0.01, (1500, 11)),
        "cube": rng.random((4000, 4)),
        "units": rng.normal(size=(1500, 8)) * [1, 3, 9, 27, 81, 243, 1000, 0.1],
    }[kind]
    result = smooth(rows)
    assert_array_equal(result.points, rows)
    assert result.summary["status"] == "no manifold"
    assert "100.0% no manifold" in describe(result.summary)


def test_small_populations_stay_apart_and_strays_stay_put(rng):
    centre, strays = rng.normal(size=24), rng.normal(0, 3, (5, 24))
    rows = np.r_[waves(rng), np.tile(centre, (12, 1)), strays] + rng.normal(0, 0.02, (2017, 24))
    result = smooth(rows)
    assert rms(result.points[2000:2012] - centre) < 0.02
    assert_array_equal(np.flatnonzero(result.outlier), np.arange(2012, 2017))
    assert_array_equal(result.points[2012:], rows[2012:])
    assert not smooth(rows, keep_outliers=True).outlier.any()


def test_sparse_counts_are_counts(rng):
    means = np.exp(1.5 * waves(rng, 1000, 200) + rng.normal(-1.5, 1, 200)) * rng.uniform(0.5, 2, (1000, 1))
    counts = rng.poisson(means)
    result = smooth(sparse.csr_array(counts))
    assert result.estimates["counts"]
    assert result.points.min() >= 0
    assert rms(result.points - means) < 0.4 * rms(counts - means)
    assert result.points.sum() == pytest.approx(counts.sum(), rel=0.02)
    assert_array_equal(result.points, smooth(counts).points)


def test_the_estimates_are_true_and_the_check_shows_the_gain(rng):
    clean = waves(rng)
    result = smooth(clean + rng.normal(0, 0.03, clean.shape))
    assert result.estimates["noise"] == pytest.approx(0.03, rel=0.07)
    assert result.estimates["dimension"] in (2, 3)
    assert rms(result.uncertainty) == pytest.approx(rms(np.linalg.norm(result.points - clean, axis=1)), rel=0.35)
    check = result.summary["held_out"]
    assert 0.9 * 0.03 / rms(clean - clean.mean(0)) < check["local"] < check["pca"] < check["column_means"] == 1
    assert "by PCA" in describe(result.summary)
    json.dumps(result.summary, allow_nan=False)


def test_chunks_cost_little_and_no_order_block_or_cluster_changes_a_bit(rng, client, tmp_path):
    clean = waves(rng, 3000)
    rows = clean + rng.normal(0, 0.03, clean.shape)
    rows[5, 3], rows[6], rows[7, 0], rows[8] = np.nan, np.inf, -9999, rows[9]
    with dask.config.set(scheduler="sync"):
        whole, cut = smooth(rows), smooth(rows, chunk_size=750)
    assert cut.estimates["chunks"] == 4
    assert rms((cut.points - clean)[9:]) < 1.08 * rms((whole.points - clean)[9:])
    assert_array_equal(cut.points[5:9], [*rows[5:8], cut.points[9]])
    order = rng.permutation(3000)
    stored = smooth(da.from_array(rows[order], (700, 24)), chunk_size=750, store=tmp_path / "out.zarr")
    for name, values in cut.arrays.items():
        assert np.asarray(stored.arrays[name]).tobytes() == values[order].tobytes(), name


def test_an_interrupted_run_resumes(rng, tmp_path):
    rows, seen = waves(rng, 800) + rng.normal(0, 0.03, (800, 24)), []
    np.save(source := tmp_path / "in.npy", rows)

    def press(state):
        if state.stage == "smooth" and state.done == state.total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        smooth(source, store=tmp_path / "out.zarr", chunk_size=400, progress=press)
    result = smooth(
        source, store=tmp_path / "out.zarr", chunk_size=400, progress=lambda state: seen.append(state.stage)
    )
    assert "smooth" not in seen
    assert_array_equal(result.points, smooth(rows, chunk_size=400).points)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_scale_and_offset_do_not_matter(rng, scale, offset):
    clean = waves(rng, 600)
    rows = (clean + rng.normal(0, 0.03, clean.shape)) * scale + offset
    assert rms((smooth(rows).points - offset) / scale - clean) < 0.5 * 0.03


def test_constants_copies_and_totals_do_no_harm_and_stay_what_they_are(rng):
    clean = waves(rng, 1000)
    rows = clean + rng.normal(0, 0.03, clean.shape)
    points = smooth(np.c_[rows, np.full(1000, 7.5), rows[:, 0], rows.sum(1)]).points
    assert_array_equal(points[:, 24], 7.5)
    assert rms(points[:, :24] - clean) < 0.45 * 0.03
    np.testing.assert_allclose(points[:, 25:], np.c_[points[:, 0], points[:, :24].sum(1)], atol=1e-9)


def test_few_rows_in_the_most_columns(rng):
    clean = rng.normal(size=(24, 2)) @ rng.normal(size=(2, 65_536))
    assert left_of_the_noise(clean, 0.3, rng) < 0.4
    with pytest.raises(InputError, match="too few points"):
        smooth(clean[:10, :50])


def test_the_plan_is_that_of_a_table(rng):
    rows = da.from_array(np.broadcast_to(rng.normal(size=50), (10**6, 50)), (10**4, 50))
    assert rmlop.plan(rows, verb="smooth").chunks == 62
    with pytest.raises(InputError, match="a worker needs"):
        rmlop.plan(rows, verb="smooth", memory_limit="400MB")


def test_a_smoothed_table_can_be_shown_saved_and_made_in_a_batch(rng, tmp_path):
    rows = waves(rng, 400) + rng.normal(0, 0.03, (400, 24))
    np.save(tmp_path / "in.npy", rows)
    result = smooth(rows)
    result.report(tmp_path / "report.html")
    assert "by PCA" in (tmp_path / "report.html").read_text("utf-8")
    result.save(tmp_path / "out.zarr")
    assert rmlop.open_result(tmp_path / "out.zarr").summary["held_out"] == result.summary["held_out"]
    rmlop.repair_many([tmp_path / "in.npy"], out_dir=tmp_path / "many", verb="smooth")
    assert_array_equal(np.load(tmp_path / "many/in.npy"), result.points)


@pytest.mark.parametrize("typo", [1e3, 1e9])
def test_one_wild_entry_harms_no_other_row(rng, typo):
    clean = waves(rng, 1200)
    rows = clean + rng.normal(0, 0.03, clean.shape)
    rows[0, 5] = typo
    result = smooth(rows)
    assert result.points[0, 5] == pytest.approx(typo, rel=1e-3)
    assert rms((result.points - clean)[1:]) < 0.42 * 0.03
    rows[100:300, 5] = rows[300:500, 6] = np.nan
    assert rms((rmlop.impute(rows) - clean)[np.isnan(rows)]) < 0.03


def test_a_table_whose_rows_all_have_gaps_is_sent_to_impute(rng):
    with pytest.raises(InputError, match="impute them first"):
        smooth(np.where(np.eye(30), np.nan, rng.normal(size=(30, 30))))
