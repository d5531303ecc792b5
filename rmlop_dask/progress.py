"""A progress bar on stderr, for work that turns out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .engine.tasks.runner import Progress

_PATIENCE = 1.5  # seconds before the bar appears


@contextmanager
def progress_bar(progress: bool | Callable[[Progress], None] | None) -> Iterator[Callable[[Progress], None] | None]:
    """The function that a run tells of its progress: the caller's own, one that draws a bar, or none."""
    if callable(progress):
        yield progress
        return
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not progress:
        yield None
        return
    from tqdm import tqdm

    layout = "{desc:<9} {bar} {n_fmt}/{total_fmt} [{elapsed}]"
    with tqdm(total=1, delay=_PATIENCE, leave=False, bar_format=layout, miniters=0) as bar:

        def show(state: Progress) -> None:
            bar.set_description_str(state.stage, refresh=False)
            bar.total = state.total
            bar.update(state.done - bar.n)

        yield show
