"""The mesh in the view and the report."""

import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import trimesh

import rmlop_dask as rmlop
from rmlop_dask.io.scans import mesh_writers
from rmlop_dask.show import skin

# Runs the viewer with no browser, on a canvas of 200 by 200, and prints the colours of its pixels.
STAGE = """
const pen = new Proxy({}, { get: (_, name) => ({
  createImageData: (width, height) => ({ width, data: new Uint8ClampedArray(4 * width * height) }),
  putImageData: (image) => console.log(JSON.stringify([...image.data])),
}[name] ?? (() => ({}))) });
const part = () => ({
  textContent: SCENE, clientWidth: 200, clientHeight: 200, selectedIndex: 0, parentNode: {}, getContext: () => pen,
  add() {}, addEventListener() {}, replaceChildren() {},
});
const window = { devicePixelRatio: 1 }, Option = class {};
const document = { getElementById: part, createElement: part, querySelectorAll: () => [] };
"""


def shown(html):
    """The first layer's name, and its triangles in the result's coordinates."""
    scene = json.loads(re.search('application/json">(.*?)</script>', html)[1])
    layer = scene["layers"][0]
    if "faces" not in layer:
        return layer["name"], None
    points, faces = (np.frombuffer(base64.b64decode(layer[n]), t) for n, t in (("points", "<f4"), ("faces", "<u4")))
    points = points.reshape(-1, 3) * scene["unit"] + scene["middle"]
    return layer["name"], trimesh.Trimesh(points, faces.reshape(-1, 3), process=False)


def test_the_view_has_the_mesh_if_asked_and_round_a_hole_only_that_part(globe):
    assert shown(globe.view().html) == ("result", None)
    name, mesh = shown(globe.view(mesh=True).html)
    assert name == "mesh" and mesh.triangles == pytest.approx(globe.points[globe.faces()], abs=1e-5)
    assert 0 < shown(globe.view(mesh=True, hole=0).html)[1].area < mesh.area / 2


def test_a_large_stored_mesh_is_coarsened_without_cracks(globe, tmp_path, monkeypatch):
    globe.save(tmp_path / "a.zarr", mesh=True)
    monkeypatch.setattr(skin, "_MOST_FACES", 1500)
    monkeypatch.setattr(mesh_writers, "BLOCK_ROWS", 1000)
    rmlop.open_result(tmp_path / "a.zarr").report(tmp_path / "a.html")
    name, mesh = shown((tmp_path / "a.html").read_text("utf-8"))
    assert name == "mesh, coarsened" and 300 < len(mesh.faces) <= 1500
    assert sorted(mesh.edges.tolist()) == sorted(mesh.edges[:, ::-1].tolist())
    assert mesh.volume == pytest.approx(4 / 3 * np.pi, rel=0.08)


@pytest.mark.skipif(not shutil.which("node"), reason="needs node on PATH")
def test_the_viewer_draws_a_sphere_as_a_whole_disc_with_its_front_out(globe):
    scene, script = re.search(
        'application/json">(.*?)</script>.*<script>(.*)</script>', globe.view(mesh=True).html, re.S
    ).groups()
    program = f"const SCENE = {json.dumps(scene)};{STAGE}{script}"
    printed = subprocess.run(["node"], input=program.encode(), capture_output=True, check=True).stdout
    pixels = np.reshape(json.loads(printed), (200, 200, 4))
    radii = np.hypot(*np.mgrid[-100:100, -100:100])
    assert pixels[radii < 85, 3].all() and not pixels[radii > 95, 3].any()
    assert pixels[radii < 20, :3].max(1).min() > 170
