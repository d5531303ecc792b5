"""Input that cannot be used gets one line that names the cause, and nothing is written."""

import os

import numpy as np
import pytest

from rmlop_dask import InputError, datasets, repair
from rmlop_dask.cli import main

SPHERE = datasets.sphere(1000).points

CASES = {
    "no rows": (np.zeros((0, 3)), None, "empty"),
    "no finite rows": (np.full((50, 3), np.nan), None, "empty"),
    "words": (np.full((50, 3), "a"), None, "numeric|numbers"),
    "complex numbers": (SPHERE * 1j, None, "numeric|numbers|real"),
    "one axis": (SPHERE[:, 0], None, "two or more columns"),
    "one column": (SPHERE[:, :1], None, "two or more columns"),
    "three axes": (SPHERE.reshape(100, 10, 3), None, "two or more columns"),
    "too few points": (SPHERE[:7], None, "too few points"),
    "too few distinct points": (np.repeat(SPHERE[:7], 100, axis=0), None, "too few points"),
    "short center": (SPHERE, ((0, 1), 0.3), "center of hole 0 has 2 coordinates, and the points have 3"),
    "long center": (SPHERE, ((0, 0, 1, 0), 0.3), "center of hole 0 has 4 coordinates"),
    "center not finite": (SPHERE, ((0, np.nan, 1), 0.3), "center of hole 0 must be finite"),
    "zero radius": (SPHERE, ((0, 0, 1), 0), "radius of hole 0 must be a positive number"),
    "negative radius": (SPHERE, ((0, 0, 1), -0.3), "radius of hole 0 must be a positive number"),
    "radius not finite": (SPHERE, ((0, 0, 1), np.inf), "radius of hole 0 must be a positive number"),
    "far hole": (SPHERE, ((0, 0, 40), 0.3), "hole 0 is far from all data"),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("store", [None, "out.zarr"])
@pytest.mark.parametrize(("points", "hole", "cause"), CASES.values(), ids=CASES)
def test_python_names_the_cause(points, hole, cause, store):
    with pytest.raises(InputError, match=cause) as caught:
        repair(points, [hole] if hole else "auto", store=store)
    assert "\n" not in str(caught.value)
    assert os.listdir() == []


@pytest.mark.parametrize("points", [[], None, "", [[1, 2, 3], [4, 5]], [["a", "b"]] * 30, {"x": 1}, 3.0], ids=repr)
def test_objects_that_are_not_rows_of_numbers_are_refused(points):
    with pytest.raises(InputError) as caught:
        repair(points, store="out.zarr")
    assert "\n" not in str(caught.value)
    assert os.listdir() == []


@pytest.mark.parametrize("output", ["out.zarr", "out.ply"])
@pytest.mark.parametrize(("points", "hole", "cause"), CASES.values(), ids=CASES)
def test_the_command_names_the_cause(points, hole, cause, output, capsys):
    np.save("in.npy", points)
    marks = [f"--hole={','.join(map(str, hole[0]))}:{hole[1]}"] if hole else []
    with pytest.raises(SystemExit, match="1") as caught:
        main(["repair", "in.npy", output, *marks])
    printed = capsys.readouterr()
    assert (printed.out, printed.err) == ("", f"Error: {caught.value.__context__}\n")
    assert pytest.RaisesExc(InputError, match=cause).matches(caught.value.__context__)
    assert printed.err.count("\n") == 1
    assert os.listdir() == ["in.npy"]
