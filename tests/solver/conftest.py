from typing import Any, NamedTuple

import dask
import numpy as np
import pytest

from rmlop_dask import repair
from rmlop_dask.engine.stages import stepping


class Call(NamedTuple):
    """One chunk's gradient at one step: its own points and then its halo, and what it held fixed."""

    points: np.ndarray
    field: Any
    reach: float
    gradient: np.ndarray


class Round(NamedTuple):
    """One step, as the coordinator reported it and as each chunk computed it. Lengths are in sketch units."""

    step: Any
    calls: list[Call]

    @property
    def points(self):
        return np.concatenate([call.points[: len(call.gradient)] for call in self.calls])

    @property
    def gradient(self):
        return np.concatenate([call.gradient for call in self.calls])

    def held(self, name):
        return np.concatenate([getattr(call.field, name) for call in self.calls]).astype(float)


@pytest.fixture(scope="session")
def pierced():
    """Draw a shape with 40 holes. The error of a single fill varies by half with the seed, and that of 40 by little."""

    def draw(dataset, rows, radius):
        shape, turns = dataset(1).shape, np.arange(40)
        low, high = np.transpose(shape.box)
        margin = 0 if shape.periodic else 0.15
        shares = margin + (1 - 2 * margin) * np.column_stack([turns / 40, turns * 0.618034 % 1])
        return dataset(rows, holes=[(center, radius) for center in shape.embed(low + (high - low) * shares)])

    return draw


@pytest.fixture(scope="session")
def watched():
    """Repair a cloud, and return the result, its spacing in the sketch, and a `Round` for each step."""

    def run(*arguments, alter=lambda field: field, **options):
        rounds, calls, gradient = [], [], stepping.gradient

        def spy(points, field, reach):
            calls.append(Call(points.copy(), field, reach, gradient(points, alter(field), reach)))
            return calls[-1].gradient

        def note(step):
            rounds.append(Round(step, calls.copy()))
            calls.clear()

        with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="sync"):
            patch.setattr(stepping, "gradient", spy)
            result = repair(*arguments, callback=note, **options)
        return result, result.estimates["spacing"] / result.model["unit"].item(), rounds

    return run
