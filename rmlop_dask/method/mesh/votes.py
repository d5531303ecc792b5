"""Which parts of a mesh to turn over, so that the most edges between them are run both ways."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel

from .fans import root_of, unite

_GROWTH = 3  # from round to round, of the largest part that must choose: less is fairer to the small, and slower


class Votes(NamedTuple):
    """Pairs of parts. A weight is positive if the two are wound alike there, and negative if not."""

    first: np.ndarray
    second: np.ndarray
    weight: np.ndarray


def tally(votes: Votes) -> Votes:
    """One vote for each pair of different parts, the lesser first."""
    low, high = np.minimum(votes.first, votes.second), np.maximum(votes.first, votes.second)
    order = np.flatnonzero(low != high)
    order = order[np.lexsort((high[order], low[order]))]
    low, high = low[order], high[order]
    starts = np.flatnonzero(np.diff(low, prepend=-1) | np.diff(high, prepend=-1))
    return Votes(low[starts], high[starts], np.add.reduceat(votes.weight[order], starts))


def agree(sizes: np.ndarray, votes: Votes) -> tuple[np.ndarray, np.ndarray]:
    """For each part, the first of those that it is connected with, and whether it is wound against that one.

    The smallest parts go first, each to the neighbour that it shares most with. So two large ones meet only when all
    that lies between them has been shared out, and no one bad face can turn a whole sheet over.
    """
    count, limit = len(sizes), 1
    roots, turned = np.arange(count), np.zeros(count, bool)
    while len((votes := tally(votes)).first):
        first, second, weight = votes
        order = np.argsort(-np.abs(weight), kind="stable")
        small = np.bincount(roots, sizes, count) <= limit
        _join(roots, turned, small, Votes(first[order], second[order], weight[order]))
        votes = Votes(roots[first], roots[second], np.where(turned[first] ^ turned[second], -weight, weight))
        limit *= _GROWTH
    return roots, turned


@kernel
def _join(roots: np.ndarray, turned: np.ndarray, choosing: np.ndarray, votes: Votes) -> None:
    """Each part that is choosing follows the first vote that names it. Then each part's parent is its root."""
    for k in range(len(votes.first)):
        first, second = votes.first[k], votes.second[k]
        if choosing[first] or choosing[second]:
            choosing[first] = choosing[second] = False
            unite(roots, turned, first, second, votes.weight[k] < 0)
    for part in range(len(roots)):
        roots[part], turned[part] = root_of(roots, turned, part)
