import html
import json
import os
import re
import shutil
import subprocess
import sys

import dask
import numpy as np
import pandas as pd
import pytest

import rmlop_dask as rmlop
from rmlop_dask import InputError

MARKUP = ["</script><img src=x>", '<b id="bold">&amp;', "<!--$\\frac"]

# Opens a page in a frame, works its controls, and writes down what it sees.
DRIVER = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function drive(page) {
  const canvas = page.getElementById("view"), layer = page.getElementById("layer");
  const picture = (index) => { layer.selectedIndex = index; layer.onchange(); return canvas.toDataURL(); };
  const slice = () => (picture(0), page.getElementById("section").toDataURL());
  const fire = (type, how) => canvas.dispatchEvent(new PointerEvent(type, { buttons: 1, ...how }));
  const first = picture(0), pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const seen = { data: 0, fill: 0, text: page.body.innerText, markup: page.querySelectorAll("img, b").length };
  for (let i = 0; i < pixels.length; i += 4) {
    seen.data += pixels[i + 2] > pixels[i] + 20;
    seen.fill += pixels[i] > pixels[i + 2] + 20;
  }
  seen.layers = new Set([...layer.options].map((_, index) => picture(index))).size;
  seen.still = picture(0) === first;
  seen.names = [...layer.options].map((option) => option.text);
  seen.bars = page.querySelectorAll("#histogram i").length;
  const box = canvas.getBoundingClientRect();
  const middle = { clientX: box.x + box.width / 2, clientY: box.y + box.height / 2 };
  const cut = slice();
  fire("pointerdown", middle);
  fire("pointermove", { movementY: 40 });
  fire("pointerup");
  seen.dragged = slice() !== cut;
  page.querySelector("tr[data-mark] button").click();
  const centre = canvas.getContext("2d").getImageData(canvas.width / 2 - 40, canvas.height / 2 + 12, 80, 30).data;
  seen.fill_in_the_middle = centre.filter((red, i) => i % 4 === 0 && red > centre[i + 2] + 20).length;
  seen.measures = page.getElementById("measures").textContent;
  page.getElementById("home").click();
  seen.home = picture(0) === first;
  fire("pointerdown", { clientX: box.x + 5, clientY: box.y + 5 });
  fire("pointermove", { movementX: 60 });
  seen.turned = picture(0) !== first && slice() === cut;
  document.querySelector("pre").textContent = JSON.stringify(seen);
}
</script><iframe width="900" height="700" src="report.html" onload="drive(this.contentDocument)"></iframe>"""


@pytest.fixture(scope="module")
def named(globe):
    return rmlop.repair(pd.DataFrame(globe.points[:6000], columns=MARKUP), globe.holes, 2000)


def test_reprs_are_short_and_compute_nothing(globe_store):
    result = rmlop.open_result(globe_store)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("a repr computed")):
        assert repr(result) == "<Result: 6,000 points in R^3, on a manifold of dimension 2; 1 of 1 holes filled>"
        assert repr(result.holes) == "<HoleList: 0: radius 0.35, filled>"
        assert result.holes._repr_html_() in result._repr_html_()
        assert "<td>0.35</td><td>filled</td>" in result._repr_html_()


def test_a_hole_list_is_a_list_to_choose_from():
    holes = rmlop.HoleList(rmlop.Hole.from_json({"center": [0, i], "radius": i + 1.0}) for i in range(500))
    assert [hole.radius for hole in holes[[2, 0]]] == [3, 1]
    assert [hole.radius for hole in holes[-2:]] == [499, 500]
    assert isinstance(holes[:1], rmlop.HoleList)
    assert holes[3].radius == 4
    assert len(repr(holes)) < 300
    assert "and 450 more" in holes._repr_html_()


def test_a_callback_sees_each_step_and_can_stop_the_run(globe):
    seen = []

    def watch(step):
        seen.append(step)
        return step.number == 2

    result = rmlop.repair(globe.points[:6000], globe.holes, 2000, callback=watch)
    assert [step.number for step in seen] == [0, 1, 2]
    assert result.history == seen
    assert result.summary["status"] == "stopped"
    assert result.points.shape == (2000, 3)
    assert globe.shape.distance(result.points).mean() < 0.003


def test_names_stay_text_in_a_notebook(named, globe):
    assert html.escape(MARKUP[1]) in named._repr_html_()
    assert "<img" not in named._repr_html_()
    view = named.view(globe.points)
    assert "<img" not in view.html
    assert html.unescape(re.fullmatch('<iframe [^<]*srcdoc="([^"]*)"></iframe>', view._repr_html_())[1]) == view.html


def test_a_report_replaces_only_a_page_and_only_by_force(named, tmp_path):
    (path := tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        named.report(path)
    assert path.read_text() == "mine"
    with pytest.raises(InputError, match=r"end in \.html"):
        named.report(tmp_path / "cloud.ply", force=True)
    named.report(path, force=True)
    assert "<canvas" in path.read_text("utf-8")
    assert not re.search(r"https?:|<link|<script[^>]*src", path.read_text("utf-8"))


def test_a_result_without_its_rows_says_so(globe, tmp_path):
    result = rmlop.denoise(globe.points[:2000], store=tmp_path / "out.npy", load=False)
    with pytest.raises(InputError, match="only its summary"):
        result.report(tmp_path / "report.html")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_draws_and_turns_in_a_browser(named, globe, tmp_path):
    named.report(tmp_path / "report.html", globe.points[:6000], source_name=MARKUP[0] + ".ply")
    (driver := tmp_path / "driver.html").write_text(DRIVER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    page = subprocess.run([*command, driver.as_uri()], capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page, re.S)[1]))
    assert seen["data"] > seen["fill"] > 100
    assert (seen["layers"], seen["still"], seen["turned"], seen["markup"]) == (len(seen["names"]), True, True, 0)
    assert {"input", "distance moved", "dropped", "dimension"} <= set(seen["names"])
    assert (seen["bars"], seen["dragged"], seen["home"]) == (32, True, True)
    assert seen["fill_in_the_middle"] > 50
    assert seen["measures"].startswith("1.26 long")
    for words in (f"Repair of {MARKUP[0]}.ply", *MARKUP, "filled", "noise", "Timings"):
        assert words in seen["text"]


def test_results_load_no_optional_library():
    code = "import sys; from rmlop_dask import *; print({'matplotlib', 'sklearn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout == "set()\n"


def test_found_holes_are_a_hole_list(globe):
    found = rmlop.find_holes(globe.points, n_points=2000)
    assert isinstance(found, rmlop.HoleList)
    assert np.linalg.norm(found[[0]][0].center - globe.holes[0][0]) < 0.15
