import json
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.impute import KNNImputer

from rmlop_dask import InputError, impute, impute_file
from rmlop_dask.cli import main
from rmlop_dask.method.tables.regress import Donors, Model

RNG = np.random.default_rng(0)
CLEAN = np.cos(RNG.uniform(0, 2, (1200, 2)) @ RNG.normal(size=(2, 12)) + RNG.uniform(0, 6, 12))
ROWS = CLEAN + RNG.normal(0, 0.02, CLEAN.shape)
MISSING = RNG.random(ROWS.shape) < 0.05
GAPPY = np.where(MISSING, np.nan, ROWS)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def expected():
    with dask.config.set(scheduler="sync"):
        return impute(GAPPY, return_uncertainty=True)


def test_the_linear_model_is_ridge_regression():
    donors, gaps = Donors(ROWS[1:]), np.isin(np.arange(12), [2, 7])
    queries = donors.search(ROWS[:1], gaps[None], 50)
    near = ROWS[1:][np.argsort(((ROWS[1:] - ROWS[0])[:, ~gaps] ** 2).sum(1))[:50]]
    known, wanted = (near - near.mean(0))[:, ~gaps], (near - near.mean(0))[:, gaps]
    slopes = np.linalg.solve(known.T @ known + 0.1 * np.eye(10), known.T @ wanted)
    truth = near.mean(0)[gaps] + (ROWS[0] - near.mean(0))[~gaps] @ slopes
    np.testing.assert_allclose(donors.predict(queries, Model(50, 0), [0.1])[0][0], truth)


def test_known_entries_keep_their_bits_and_filled_ones_are_near_the_noise(expected):
    filled, errors = expected
    assert filled[~MISSING].tobytes() == ROWS[~MISSING].tobytes()
    assert not errors[~MISSING].any()
    assert rms((filled - ROWS)[MISSING]) < 1.4 * 0.02
    assert 0.92 < np.mean(np.abs(filled - ROWS)[MISSING] < 2 * errors[MISSING]) < 0.98
    assert np.isnan(GAPPY[MISSING]).all()


def test_digits_that_all_have_gaps_beat_their_neighbours_mean_and_stay_non_negative():
    digits = load_digits().data[:800]
    missing = np.random.default_rng(1).random(digits.shape) < 0.25
    gappy = np.where(missing, np.nan, digits)
    filled, errors = impute(gappy, return_uncertainty=True)
    assert rms(filled - digits) < 0.95 * rms(KNNImputer().fit_transform(gappy) - digits)
    assert filled.min() >= 0
    assert 0.92 < np.mean(np.abs(filled - digits)[missing] <= 2 * errors[missing]) < 0.98


def test_units_do_not_matter_and_a_mostly_missing_column_is_learned_from_the_rest():
    unit, gaps = 10.0 ** np.linspace(-4, 4, 12), np.arange(1200) >= 150
    rows = ROWS * unit
    rows[gaps, 3] = np.nan
    assert rms(impute(rows)[gaps, 3] / unit[3] - ROWS[gaps, 3]) < 2 * 0.02


def test_a_blank_row_gets_the_means_and_an_empty_column_is_refused():
    rows = GAPPY.copy()
    rows[0], rows[1, 0], rows[2, 1] = np.nan, np.inf, -9999
    filled, errors = impute(rows, return_uncertainty=True)
    np.testing.assert_allclose([filled[0], errors[0]], [ROWS.mean(0), ROWS.std(0)], atol=0.02)
    assert (filled[1, 0], filled[2, 1]) == (np.inf, -9999)
    assert rms((filled - ROWS)[3:][MISSING[3:]]) < 1.4 * 0.02
    with pytest.raises(InputError, match="no value in 'b'"):
        impute(pd.DataFrame({"a": [1.0, 2.0], "b": np.nan}))
    with pytest.raises(InputError, match="'noise' is not an option"):
        impute(GAPPY, noise=1)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=9),
        elements=st.sampled_from([np.nan, 0.0, -0.0, 1.0, 2.5, -3e8, 1e-8]),
    )
)
def test_any_small_table_is_completed(rows):
    rows[0] = np.nan_to_num(rows[0])
    filled, errors = impute(rows, return_uncertainty=True)
    assert np.isfinite([filled, errors]).all()
    assert filled[~np.isnan(rows)].tobytes() == rows[~np.isnan(rows)].tobytes()


def test_each_kind_of_array_comes_back_as_it_was_given(expected):
    assert impute(GAPPY.astype(np.float32)).dtype == np.float32
    assert impute(np.arange(12).reshape(4, 3)).dtype == np.arange(1).dtype
    assert_array_equal(impute(GAPPY.tolist()), expected[0])
    for make in (np.ma.masked_invalid, xr.DataArray, lambda rows: da.from_array(rows, (500, 5))):
        filled, errors = impute(given := make(GAPPY), return_uncertainty=True)
        assert type(filled) is type(given)
        assert_array_equal(np.asarray(filled), expected[0])
        np.testing.assert_allclose(np.asarray(errors), expected[1], rtol=1e-6)
    filled = impute(sparse.csc_matrix(GAPPY))
    assert type(filled) is sparse.csc_matrix
    assert_array_equal(filled.toarray(), expected[0])


def mixed_frame():
    frame = pd.DataFrame(GAPPY[:, :6], index=np.arange(1200)[::-1] * 3, columns=["x", "y", "lat", "lon", 4, "b"])
    frame.insert(0, "name", [f"row {i}" for i in range(1200)])
    frame.insert(3, "id", 2**60 + np.arange(1200))
    frame["single"], frame["level"] = GAPPY[:, 6].astype(np.float32), np.rint(100 * ROWS[:, 7]).astype(int)
    return frame


def test_a_frame_keeps_its_index_columns_and_types():
    frame = mixed_frame()
    frame["count"] = pd.array(np.rint(50 + 20 * GAPPY[:, 8]), dtype="Int64")
    frame["kind"] = pd.Categorical(np.where(MISSING[:, 9], None, 1))
    filled, errors = impute(frame, return_uncertainty=True)
    assert filled.dtypes.equals(frame.dtypes)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    assert list(filled.columns[filled.isna().any()]) == ["kind"]
    assert rms(filled["count"].to_numpy(float) - (50 + 20 * ROWS[:, 8])) < 0.5
    assert (errors > 0).equals(frame.isna() & filled.notna())
    assert list(frame.columns[impute(frame, columns=["x", "y"]).isna().any()]) == [
        "lat",
        "lon",
        4,
        "b",
        *frame.columns[-4::2],
        "kind",
    ]


def test_no_order_block_or_cluster_changes_a_bit(client):
    with dask.config.set(scheduler="sync"):
        cut = impute(GAPPY, chunk_size=300)
    assert rms((cut - ROWS)[MISSING]) < 1.6 * 0.02
    order = np.random.default_rng(2).permutation(1200)
    assert np.asarray(impute(da.from_array(GAPPY[order], (350, 12)), chunk_size=300)).tobytes() == cut[order].tobytes()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_writes_the_same_table(tmp_path, capsys, suffix):
    frame, source, out = mixed_frame().rename(columns=str), tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    getattr(frame, f"to_{suffix}")(source, index=False)
    read = pd.read_parquet if suffix == "parquet" else partial(pd.read_csv, engine="pyarrow")

    def run(*flags):
        with pytest.raises(SystemExit) as ended:
            main(["impute", str(source), "-o", str(out), *flags])
        return ended.value.code, capsys.readouterr()

    status, printed = run()
    assert status == 0, printed.err
    assert f"{frame.isna().sum().sum():,} entries" in printed.out
    before, after = read(source), read(out)
    assert not after.isna().any().any()
    pd.testing.assert_frame_equal(after.mask(before.isna()), before, check_exact=True)
    assert run()[0] == 1
    check = json.loads(run("--force", "--uncertainty", "--json")[1].out)["held_out"]
    assert check["local"] < check["pca"] < 1
    assert (read(out)["x_uncertainty"] > 0).equals(before["x"].isna())


def test_an_array_file_gives_an_array_file(tmp_path, expected):
    np.save(tmp_path / "in.npy", GAPPY)
    assert impute_file(tmp_path / "in.npy", tmp_path / "out.npy")["filled"] == MISSING.sum()
    assert_array_equal(np.load(tmp_path / "out.npy"), expected[0])
    with pytest.raises(InputError, match="goes to a"):
        impute_file(GAPPY, tmp_path / "out.ply")
    with pytest.raises(InputError, match="input"):
        impute_file(tmp_path / "in.npy", tmp_path / "in.npy", force=True)
