import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from rmlop_dask import ManifoldProjector, datasets, smooth


@parametrize_with_checks([ManifoldProjector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_denoises_in_a_pipeline(globe):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 3)))[0].T
    pipeline = make_pipeline(PCA(3), ManifoldProjector(n_points=2000))
    rows = pipeline.fit_transform(globe.points @ turn)
    assert globe.shape.distance(pipeline[0].inverse_transform(rows) @ turn.T).mean() < 0.002
    with pytest.raises(ValueError, match="expecting 3 features"):
        pipeline[1].transform(np.ones((5, 4)))


def test_frames_keep_their_labels_and_outliers_score_lowest(globe):
    frame = pd.DataFrame(globe.points[:4000].astype(np.float32), columns=list("abc"), index=np.arange(4000) * 2)
    frame.iloc[11] *= 1.5
    projector = ManifoldProjector(n_points=1000).set_output(transform="pandas")
    moved = projector.fit_transform(frame)
    assert moved.index.equals(frame.index)
    assert moved.dtypes.equals(frame.dtypes)
    assert projector.score_samples(frame).argmin() == 11


def test_it_learns_from_rows_that_all_have_gaps():
    rng = np.random.default_rng(0)
    clean = datasets.images(1500, noise=0, holes=False, side=10).points
    missing = rng.random(clean.shape) < 0.2
    rows = np.where(missing, np.nan, clean + rng.normal(0, 0.05, clean.shape))
    ours, theirs = (
        np.std((imputer.fit_transform(rows) - clean)[missing])
        for imputer in (ManifoldProjector(), KNNImputer(n_neighbors=15))
    )
    assert ours < theirs


@pytest.mark.parametrize("columns", [3, 30])
def test_fitted_rows_are_smoothed_and_new_ones_nearly_as_well(columns):
    rng = np.random.default_rng(0)
    clean = datasets.sphere(2400, noise=0, holes=False).points @ np.linalg.qr(rng.normal(size=(columns, 3)))[0].T
    rows = clean + rng.normal(0, 0.02, clean.shape)
    projector = ManifoldProjector()
    fitted = projector.fit_transform(rows[:2000])
    assert np.array_equal(fitted, smooth(rows[:2000]).points)
    both = projector.transform(rows[::-1])[::-1]
    assert np.array_equal(both[:2000], fitted)
    assert np.std(both[2000:] - clean[2000:]) < 1.15 * np.std(fitted - clean[:2000]) < 0.023
    rows[7] *= 1.5
    assert projector.score_samples(rows[:300]).argmin() == 7


def test_new_rows_of_a_table_may_have_gaps_and_do_not_depend_on_each_other():
    rng = np.random.default_rng(1)
    clean = rng.permutation(datasets.images(1300, noise=0, holes=False, side=8).points)
    rows, missing = clean + rng.normal(0, 0.05, clean.shape), rng.random((300, 64)) < 0.3
    projector, gappy = ManifoldProjector().fit(rows[300:]), np.where(missing, np.nan, rows[:300])
    filled = projector.transform(gappy)
    assert np.std((filled - clean[:300])[missing]) < 0.55 * 0.05  # well under the noise of the entries that they have
    np.testing.assert_allclose(projector.transform(gappy[5:6])[0], filled[5], atol=1e-6)
