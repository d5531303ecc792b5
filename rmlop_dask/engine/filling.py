"""The run of `fill_holes`: learn as every verb does, patch each hole, and add the new points to the input's rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.placing.sampling import packing
from rmlop_dask.params import Settings

from .coordinator import Job, Learned, learn, sketch_model, summarize
from .listing import finding, list_holes
from .planning import Plan, Workers, make_plan
from .stages.costs import Outline
from .stages.finding import Evidence, Found, find
from .stages.patching import Patching, keep_input, patch_balls
from .stages.restoring import write_restored
from .stages.sampling import DISKS, THINNED, Draw, sample_disks
from .stages.starting import Extent
from .tasks.runner import Runner, one_blas_thread

_TIME_SHARE = 0.5  # of the time that a repair of the same rows takes. It only informs the user, and decides nothing


def run(
    runner: Runner, scratch: Scratch, job: Job, columns: OutputArrays
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Write the job's source and then its holes' points to `columns`. Return the summary and the model's arrays."""
    source, holes, settings, _ = job
    with one_blas_thread():
        learned = learn(runner, scratch, source, holes, replace(settings, spacing=None), keep_input=True)
        sketch = learned.design.sketch
        found = _find(runner, scratch, learned, settings) if job.finding else Found([], [], [])
        boxes, spacing = np.array([c.box for c in learned.chunks]), settings.spacing and settings.spacing / sketch.unit
        how = Patching(learned.scales, boxes, spacing, settings.seed, sketch, source.schema)
        patches = patch_balls(runner, scratch, how, learned.balls + found.balls, len(learned.survey.blocks))
        kept = keep_input(runner, scratch, learned.survey)
        added = [patch.record for patch in patches if patch.record]
        rows = write_restored(runner, scratch, kept + added, source.schema, columns)
        counts = {number: count for patch in patches for number, count in patch.counts.items()}
        listed, left_open = list_holes(learned.holes, found, [patch.holes for patch in patches], counts, sketch)
    summary = summarize(runner, job, learned) | {
        "holes": [hole.to_json() for hole in listed],
        "left_open": [hole.to_json() for hole in left_open],
    }
    del summary["changes"]  # those are the fit's, and no row was changed
    filled = sum(part.rows for part in added)
    summary["counts"] = {"input": rows - filled, "output": rows, "filled": filled}
    return summary, sketch_model(sketch)


def plan(outline: Outline, settings: Settings, workers: Workers) -> Plan:
    """The plan of a repair with the same chunks, less the time of its steps."""
    whole = make_plan(outline, replace(settings, spacing=None), workers)
    return replace(whole, seconds=_TIME_SHARE * whole.seconds)


def _find(runner: Runner, scratch: Scratch, learned: Learned, settings: Settings) -> Found:
    """The gaps to fill and to leave, in an even sample with about as many points as the input."""
    scales, extent = learned.scales, Extent.of(learned.surfaces)
    if not scales.manifold:
        return Found([], [], [])
    rows = int(extent.counts.sum())
    draw = Draw("rims", scales, packing(scales.dimension) * extent.spacing_for(rows), settings.seed)
    disks = sample_disks(runner, scratch, len(learned.chunks), draw)
    gaps = find(runner, scratch, disks, Evidence(scales, rows, finding(settings, learned.design.sketch)), learned.balls)
    DISKS.drop(scratch)
    THINNED.drop(scratch)
    return gaps
