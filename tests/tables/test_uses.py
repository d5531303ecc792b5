import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import rmlop_dask as rmlop
from rmlop_dask.method.geometry.sketch import fit_sketch

RNG = np.random.default_rng(0)
CLEAN = np.cos(RNG.uniform(0, 2, (900, 2)) @ RNG.normal(size=(2, 20)) + RNG.uniform(0, 6, 20))
ROWS = CLEAN + RNG.normal(0, 0.03, CLEAN.shape)
GAPPY = np.where(RNG.random(ROWS.shape) < 0.1, np.nan, ROWS)


def test_a_stored_table_fills_and_denoises_new_rows(tmp_path):
    result = rmlop.smooth(ROWS[100:], store=tmp_path / "out.zarr")
    assert np.std(result.project(GAPPY[:100]) - CLEAN[:100]) < 0.5 * 0.03


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_anndata_gives_x_a_layer_or_an_obsm_entry(tmp_path):
    anndata = pytest.importorskip("anndata")
    counts = sparse.csr_matrix(RNG.poisson(np.exp(CLEAN)).astype(np.float32))
    obs = pd.DataFrame({"kind": pd.Categorical(["a", "b", None] * 300)}, index=map(str, range(900)))
    data = anndata.AnnData(ROWS, obs, layers={"counts": counts, "gappy": GAPPY}, obsm={"X_pca": ROWS[:, :8]})
    for key, matrix in ((None, ROWS), ("counts", counts), ("X_pca", ROWS[:, :8])):
        result = rmlop.smooth(data, key=key)
        assert_array_equal(result.points, rmlop.smooth(matrix).points)
    assert list(result.attributes["kind"][:3]) == ["a", "b", ""]
    assert_array_equal(rmlop.impute(data, key="gappy").layers["gappy"], rmlop.impute(GAPPY))
    assert np.isnan(data.layers["gappy"]).any()
    with pytest.raises(rmlop.InputError, match="key may be 'X', 'layers/counts'"):
        rmlop.smooth(data, key="absent")


def test_a_layer_of_an_h5ad_file_is_read(tmp_path):
    import h5py

    with h5py.File(tmp_path / "a.h5ad", "w") as root:
        root["layers/noisy"] = ROWS
    assert_array_equal(rmlop.smooth(tmp_path / "a.h5ad", key="noisy").points, rmlop.smooth(ROWS).points)


@pytest.mark.parametrize("kind", ["noise", "sphere", "whitened", "sphere beside a line", "whitened beside a line"])
def test_isotropic_rows_keep_all_their_directions(kind):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(1500, 12))
    if "sphere" in kind:
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    if "whitened" in kind:
        angles = rng.uniform(0, 2 * np.pi, (1500, 2)) @ rng.integers(-2, 3, (2, 40))
        rows = np.linalg.svd(np.c_[np.cos(angles), np.sin(angles)], full_matrices=False)[0][:, 1:13]
    rows /= rows.std()
    if "line" in kind:
        rows = np.c_[rows, rng.uniform(-9, 9, 1500)]
    sketch = fit_sketch(rows, 0)
    np.testing.assert_allclose(sketch.decode(sketch.encode(rows)), rows, atol=1e-9)
