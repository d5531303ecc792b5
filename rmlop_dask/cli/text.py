"""Summaries as lines for a terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rmlop_dask.show.tables import LAS_MARKS, UNUSED, changes_lines, status_of

_LEFT_OUT = {
    "blank": "with no coordinates",
    "partly_missing": "partly missing",
    "repeated": "repeated",
    "thinned": "repeated or not needed",
    "outliers": "outliers",
}
_UNMOVED = {
    **UNUSED,
    "blank": "with no coordinates",
    "partly_missing": "partly missing",
    "outliers": "flagged as outliers",
}
_DONE = {"denoise": "denoised", "smooth": "smoothed", "fill": "filled"}
_WARNINGS = {
    "no manifold": "the data show no manifold: they are not moved, and no holes are sought",
    "not even": "no even sample of this size fits the data: the output follows their density, and fills no holes",
}
_MOST_HOLES, _MOST_NAMES, _MOST_COORDINATES = 30, 12, 4  # shown, so that a summary fits a screen; --json has all


def describe(summary: Mapping[str, Any]) -> str:
    """What a run read, estimated and made."""
    counts, estimates, schema = summary["counts"], summary["estimates"], summary["schema"]
    lines = {
        "input": f"{counts['input']:,} rows",
        "coordinates": _names(schema["columns"]),
        "attributes": _names(list(schema["kinds"])),
        "manifold": f"dimension {estimates['dimension']}, noise {estimates['noise']:.3g}",
        **changes_lines(summary),
    }
    effort = f"chunks: {estimates['chunks']}; {sum(summary['seconds'].values()):.1f} s"
    if summary.get("verb") == "smooth":
        lines["output"] = f"the same rows, {counts['moved']:,} of them moved{_tally('unmoved', _UNMOVED, counts)}"
        lines["run"] = effort
    elif summary.get("verb") == "fill":
        lines["warning"] = "the data show no manifold: no holes were sought" * (summary["status"] == "no manifold")
        lines |= {"output": f"the same rows, and {counts['filled']:,} new points", "run": effort}
    else:
        lines["input"] += _tally("left out", _LEFT_OUT, counts) + _tally("besides them", UNUSED, counts)
        lines |= {
            "warning": _WARNINGS.get(summary["status"], ""),
            "output": f"{counts['output']:,} points, {estimates['spacing']:.3g} apart; {counts['filled']:,} fill holes",
            "mesh": f"{counts['faces']:,} faces" if "faces" in counts else "",
            "steps": f"{len(summary['history']) - 1} ({summary['status']}); {effort}",
        }
    lines["tiles"] = f"{counts['tiles']:,} files" if "tiles" in counts else ""
    lines["LAS"] = _listed(LAS_MARKS, counts)
    holes = hole_lines([*summary["holes"], *summary["left_open"]])
    if len(holes) > _MOST_HOLES:
        holes[_MOST_HOLES:] = [f"and {len(holes) - _MOST_HOLES:,} more: see --json"]
    return "\n".join([table(lines), *holes])


def describe_unfinished(state: Mapping[str, Any]) -> str:
    """How far a run came."""
    stage = f"step {state['round']}" if state["stage"] == "steps" else f"stage {_names([state['stage']])}"
    tasks = f", with {state['done']:,} of {state['total']:,} tasks done" if state["total"] else ""
    advice = "the same command resumes it"
    if state["other_release"]:
        advice = "another release began it, and only that one resumes it: the same command with --force starts afresh"
    elif state["damaged"]:
        advice = "its data are damaged: --force starts afresh"
    return table(
        {
            "unfinished": f"a run has come as far as {stage}{tasks}",
            "kept in": state["folder"],
            "next": advice,
        }
    )


def describe_batch(outcomes: Sequence[Mapping[str, Any]], verb: str | None) -> str:
    """How many files of a batch came to each end."""
    counts = Counter(outcome["status"] for outcome in outcomes)
    done = _DONE.get(verb or "", "repaired")
    return f"{counts['done']:,} {done}, {counts['skipped']:,} done before, {counts['failed']:,} failed"


def describe_failure(outcome: Mapping[str, Any]) -> str:
    """Why a file of a batch failed, after its name."""
    source, error = outcome["input"], outcome["error"]
    return _printable(f"Error: {error}" if error.startswith(source) else f"Error: {source}: {error}")


def table(lines: Mapping[str, str]) -> str:
    """The lines that have any text, each after its name."""
    return "\n".join(f"{name:<12}{text}" for name, text in lines.items() if text)


def hole_lines(holes: Sequence[Mapping[str, Any]]) -> list[str]:
    """A line for each hole: its ball as `--hole` takes it, and what became of it."""
    lines = []
    for number, hole in enumerate(holes):
        center = ",".join(f"{value:.9g}" for value in hole["center"][:_MOST_COORDINATES]) + (
            ",..." if hole["center"][_MOST_COORDINATES:] else ""
        )
        notes = [status_of(hole)]
        notes += [f"area {hole['area']:.4g}"] if "area" in hole else []
        notes += [f"{hole['n_points']:,} points"] if hole["n_points"] else []
        notes += [f"confidence {hole['confidence']:.2f}"] if "confidence" in hole else []
        name = "gap" if hole["status"] == "left open" else f"hole {number}"
        lines.append(f"{name:<12}{center}:{hole['radius']:.4g}  {', '.join(notes)}")
    return lines


def _tally(title: str, words: Mapping[str, str], counts: Mapping[str, int]) -> str:
    return (parts := _listed(words, counts)) and f"; {title}: {parts}"


def _listed(words: Mapping[str, str], counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[name]:,} {text}" for name, text in words.items() if counts.get(name))


def _names(names: Sequence[str]) -> str:
    return ", ".join(map(_printable, names[:_MOST_NAMES])) + (
        f", ... ({len(names):,} in all)" if names[_MOST_NAMES:] else ""
    )


def _printable(text: str) -> str:
    """Text from a file, with anything that a terminal would act on escaped."""
    return text if text.isprintable() else ascii(text)
