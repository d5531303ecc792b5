import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from rmlop_dask import ManifoldProjector, datasets


@parametrize_with_checks(
    [ManifoldProjector(dimension=1)],
    expected_failed_checks=lambda _: {"check_n_features_in_after_fitting": "it fits 15 rows, and a repair needs 20"},
)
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
        for imputer in (ManifoldProjector(holes=[], n_points=600), KNNImputer(n_neighbors=15))
    )
    assert ours < theirs
