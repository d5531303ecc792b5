"""The run of `smooth`: learn as every verb does, then give the input's own rows back. Tables have their own fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.params import Settings

from .coordinator import Job, learn, sketch_model, summarize
from .planning import Plan, Workers, make_plan
from .stages.costs import Outline
from .stages.restoring import restore, send_outcomes, write_restored
from .tables import smoothing as tables
from .tables.sizes import plan_table
from .tasks.runner import Runner, one_blas_thread

# Rough. They only inform the user, and decide nothing.
_TIME_SHARE = 0.12  # of the time that a repair with as many points takes
_COPIES, _FLAG_BYTES = 3, 30  # at most, the scratch has so many copies of a row, and so many bytes about it


def run(
    runner: Runner, scratch: Scratch, job: Job, columns: OutputArrays
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Smooth the job's source into `columns`. Return the summary and the model's arrays."""
    schema = job.source.schema
    with one_blas_thread():
        if tables.is_table(len(schema.columns), job.settings):
            return tables.run(runner, scratch, job.source, job.settings, columns)
        learned = learn(runner, scratch, job.source, [], job.settings, per_row=True)
        outcomes = send_outcomes(runner, scratch, learned.survey, len(learned.chunks), schema.dtype)
        restored = restore(runner, scratch, learned.survey, outcomes)
        rows = write_restored(runner, scratch, restored, schema, columns)
    summary = summarize(runner, job, learned)
    summary["counts"] |= {
        "input": rows,
        "outliers": sum(part.outliers for part in restored),
        "moved": sum(part.moved for part in restored),
        "output": rows,
        "filled": 0,
    }
    return summary, sketch_model(learned.design.sketch)


def plan(outline: Outline, settings: Settings, workers: Workers) -> Plan:
    """The plan of a repair with the same chunks, less the time and the scratch data of its sample and steps."""
    if tables.is_table(outline.columns, settings):
        return replace(plan_table(outline.rows, outline.columns, settings, workers), dimension=outline.dimension)
    whole = make_plan(outline, settings, workers)
    scratch = outline.rows * (_COPIES * 8 * max(outline.width, outline.columns) + _FLAG_BYTES)
    return replace(whole, seconds=_TIME_SHARE * whole.seconds, scratch_bytes=scratch)
