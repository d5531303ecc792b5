"""The Barzilai-Borwein step (Eq. 7 and 17), one length for all points."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel

FIRST_LENGTH = 0.4
LENGTH_RANGE = (0.1, 3.0)
LONGEST_MOVE = 0.35
"""No point moves further than this many spacings in one step."""
ANNEALING_STEPS = 15


class Sums(NamedTuple):
    """All that a chunk tells the coordinator of a step; Δq is the move, and Δg the change of the gradient."""

    move_change: float  # <Δq, Δg>
    change2: float  # <Δg, Δg>
    move2: float  # <Δq, Δq>
    force2: float  # <g, g>


def pressure(number: int, dimension: int) -> float:
    """The factor on h2 at a step. A long reach closes vacancies, and a short one evens out nearest neighbours."""
    return 1 + 0.28 * min(2 / dimension, 1) * max(1 - number / ANNEALING_STEPS, 0)


def step_length(total: Sums) -> float:
    """<Δq, Δg> / <Δg, Δg>, held within `LENGTH_RANGE`. Where the energy curves down, the quotient is no length."""
    return float(np.clip(total.move_change / total.change2, *LENGTH_RANGE)) if total.move_change > 0 else FIRST_LENGTH


@kernel
def advance(points: np.ndarray, gradient: np.ndarray, length: float, longest: float) -> np.ndarray:
    """q - γ g, with each point's move cut to `longest`."""
    moved = np.empty(points.shape)
    for i in range(len(points)):
        force2 = 1e-300
        for a in range(points.shape[1]):
            force2 += gradient[i, a] ** 2
        factor = min(length, longest / np.sqrt(force2))
        for a in range(points.shape[1]):
            moved[i, a] = points[i, a] - factor * gradient[i, a]
    return moved


@kernel
def sums(points: np.ndarray, gradient: np.ndarray, before: np.ndarray, gradient_before: np.ndarray) -> Sums:
    """The sums over the rows of `gradient`."""
    move_change, change2, move2, force2 = 0.0, 0.0, 0.0, 0.0
    for i in range(len(gradient)):
        for a in range(gradient.shape[1]):
            move, change = points[i, a] - before[i, a], gradient[i, a] - gradient_before[i, a]
            move_change += move * change
            change2 += change * change
            move2 += move * move
            force2 += gradient[i, a] ** 2
    return Sums(move_change, change2, move2, force2)
