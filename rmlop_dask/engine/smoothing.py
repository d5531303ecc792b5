"""The run of `smooth`: learn as every verb does, then give the input's own rows back."""

from typing import Any

import numpy as np

from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.scratch import Scratch

from .coordinator import Job, learn, sketch_model, summarize
from .stages.restoring import restore, send_outcomes, write_restored
from .tasks.runner import Runner, one_blas_thread


def run(
    runner: Runner, scratch: Scratch, job: Job, columns: OutputArrays
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Smooth the job's source into `columns`. Return the summary and the model's arrays."""
    schema = job.source.schema
    with one_blas_thread():
        learned = learn(runner, scratch, job.source, [], job.settings, per_row=True)
        outcomes = send_outcomes(runner, scratch, learned.survey, len(learned.chunks), schema.dtype)
        rows = write_restored(runner, scratch, restore(runner, scratch, learned.survey, outcomes), schema, columns)
    summary: dict[str, Any] = summarize(runner, job, learned) | {"verb": "smooth"}
    unselected = sum(census.unselected for census in learned.survey.censuses)
    summary["counts"] |= {"input": rows, "other_classes": unselected, "output": rows, "filled": 0}
    return summary, sketch_model(learned.design.sketch)
