"""Runs the examples of README.md and docs/*.md.

Each page runs from top to bottom, in a folder of its own that starts with generated files: `scan.ply` (and .las, .laz,
.npy, .csv, .xyz, .parquet, .zarr), `scans/a.laz` and `b.laz`, `tiles/a.laz` and `b.laz`, and `holes.json`. All hold
`datasets.torus`. A page's `python` blocks share their variables. Of an `sh` block, the commands that start with `rmlop`
run, and may end in `> FILE`; other commands, such as an installation or a benchmark, are passed over.

A comment on the line above a block changes that:

    <!-- not run: needs SLURM -->    the block cannot run here, for that reason; Python must still compile
    <!-- file: jobs.jsonl -->        the block is saved under that name, for later examples
"""

import json
import re
import shlex
import shutil
from contextlib import ExitStack, redirect_stdout
from dataclasses import fields
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import zarr

from rmlop_dask import Settings, cli, datasets
from rmlop_dask.io.common.table import Schema, Table
from rmlop_dask.io.outputs.writers import write_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:^<!-- (not run|file): ([^\n]+) -->\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, cloud = tmp_path_factory.mktemp("samples"), datasets.torus(6000)
    points = cloud.points

    def write(name, rows):
        attributes = {"classification": np.full(len(rows), 2, "u1"), "intensity": (500 + 999 * rows[:, 2]).astype("u2")}
        write_file(folder / name, Schema(tuple("xyz"), "float64"), len(rows), [Table(rows, attributes)])

    for extension in ("ply", "las", "laz", "npy", "csv", "parquet"):
        write(f"scan.{extension}", points)
    for seed, name in enumerate("ab"):
        write(f"scans/{name}.laz", datasets.torus(4000, rng=seed).points)
        write(f"tiles/{name}.laz", points[(points[:, 1] > 0) == seed])
    np.savetxt(folder / "scan.xyz", points)
    zarr.create_array(folder / "scan.zarr", data=points)
    (folder / "holes.json").write_text(json.dumps([{"center": c.tolist(), "radius": r} for c, r in cloud.holes]))
    return folder


def run_command(line):
    words = shlex.split(line, comments=True)[1:]
    with ExitStack() as stack:
        if words[-2:-1] == [">"]:
            *words, _, path = words
            stack.enter_context(redirect_stdout(stack.enter_context(open(path, "w"))))
        with pytest.raises(SystemExit) as ended:
            cli.main(words)
    assert ended.value.code == 0, line


@each_page
def test_examples_run(page, samples, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "examples"))
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    text, variables = page.read_text("utf-8"), {}
    for block in BLOCK.finditer(text):
        mark, value, language, body = block.groups()
        if mark == "file":
            Path(value).write_text(body, "utf-8")
        elif language == "python":
            code = compile("\n" * text.count("\n", 0, block.start(4)) + body, page, "exec")
            if not mark:
                exec(code, variables)
        elif language in ("sh", "bash") and not mark:
            for line in re.findall(r"^(?:\S*/)?(rmlop .*)", body.replace("\\\n", " "), re.MULTILINE):
                run_command(line)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_option_is_documented_and_every_stated_default_is_true():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    flags = {flag for command in cli.rmlop.commands.values() for option in command.params for flag in option.opts}
    assert [flag for flag in flags if flag.startswith("--") and f"`{flag}`" not in text] == []
    for field in fields(Settings):
        (row,) = re.findall(
            rf"^\|.*\| `--{field.name.replace('_', '-')}` \|.*",
            (ROOT / "docs/usage.md").read_text("utf-8"),
            re.MULTILINE,
        )
        assert field.default is None or re.search(rf"[ `]{field.default}[ `]", row), row
