"""A result's summary as HTML tables. Every value is escaped here, so names from files stay text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

UNUSED = {
    "other_classes": "of other classes, withheld or noise",
    "not_measurements": "with no-data values or invalid returns",
}
LAS_MARKS = {"classed_as_noise": "given a class of noise", "flagged_synthetic": "flagged as synthetic"}
_COUNTS = {
    "input": "input rows",
    "blank": "with no coordinates",
    "partly_missing": "partly missing",
    **UNUSED,
    "output": "output points",
    "filled": "of them in holes",
    **LAS_MARKS,
}
_SHARES = {
    "surface": "surface",
    "curve": "curve",
    "higher": "higher dimension",
    "no_manifold": "no manifold",
    "outliers": "outliers",
}
_ESTIMATES = {"manifold": "a manifold was seen", "rank": "directions kept", "neighbors": "neighbour search"}
_NOTEBOOK_HOLES = 20  # so that a result fits a screen


def table(rows: Iterable[Sequence[Any]], head: Sequence[str] = (), first_mark: int | None = None) -> str:
    """A table whose first column names its rows. With `first_mark`, a click on a row takes the view to its mark."""
    lines = ["<tr>" + "".join(f"<th>{escape(name)}</th>" for name in head) + "</tr>"] if head else []
    for mark, (name, *rest) in enumerate(rows, first_mark or 0):
        start = f"<tr><th>{_text(name)}"
        if first_mark is not None:
            start = f'<tr data-mark="{mark}"><th><button type="button" title="Go there">{_text(name)}</button>'
        lines.append(f"{start}</th>{''.join(f'<td>{_text(value)}</td>' for value in rest)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def status_of(hole: Mapping[str, Any]) -> str:
    """A hole's status, with its reason or the share that was closed."""
    note = f"{hole['share']:.0%}" if hole["status"] == "partly filled" else hole.get("reason")
    return f"{hole['status']}: {note}" if note else str(hole["status"])


def holes_table(holes: Sequence[Mapping[str, Any]], most: int, first_mark: int | None = None) -> str:
    """Up to `most` entries of a holes file, numbered."""
    if not holes:
        return "<p>No holes.</p>"
    rows = [
        (
            number,
            _listed([f"{value:.8g}" if abs(value) > 1e3 else f"{value:.4g}" for value in hole["center"]], 3),
            *(hole["radius"], status_of(hole), hole["fill"], hole["n_points"] or ""),
            *(hole.get(name, "") for name in ("area", "confidence")),
        )
        for number, hole in enumerate(holes[:most])
    ]
    more = f"<p>and {len(holes) - most:,} more</p>" if len(holes) > most else ""
    return (
        table(rows, ("hole", "center", "radius", "status", "fill", "points", "area", "confidence"), first_mark) + more
    )


def counts_table(summary: Mapping[str, Any]) -> str:
    """What was read and made."""
    schema = summary["schema"]
    rows = [(_COUNTS.get(name, name), count) for name, count in summary["counts"].items() if count]
    names = [("coordinates", _listed(schema["columns"], 8)), ("attributes", _listed(list(schema["kinds"]), 24))]
    steps = [("steps", f"{len(summary['history']) - 1} ({summary['status']})")] if summary["history"] else []
    return table([*rows, *(row for row in names if row[1]), *steps])


def changes_lines(summary: Mapping[str, Any]) -> dict[str, str]:
    """What was done to the data, in words; nothing for a result that does not say."""
    if not (changes := summary.get("changes")):
        return {}
    return {
        "rows": ", ".join(f"{_percent(changes[name])} {words}" for name, words in _SHARES.items() if changes[name]),
        "moved": f"{changes['moved_median']:.3g} at the median, {changes['moved_p99']:.3g} at the 99th percentile",
    } | held_out_lines(summary)


def held_out_lines(summary: Mapping[str, Any]) -> dict[str, str]:
    """How well a table's hidden entries were predicted, in words; nothing for a result that does not say."""
    if not (errors := summary.get("held_out")):
        return {}
    return {"held out": f"error {errors['local']:.3g}, against {errors['pca']:.3g} by PCA and 1 by the column means"}


def changes_table(summary: Mapping[str, Any]) -> str:
    """The same as a table, or nothing."""
    return table(lines.items()) if (lines := changes_lines(summary)) else ""


def estimates_table(summary: Mapping[str, Any]) -> str:
    """What the run took from the data."""
    return table((_ESTIMATES.get(name, name.replace("_", " ")), v) for name, v in summary["estimates"].items())


def timings_table(summary: Mapping[str, Any]) -> str:
    """The seconds that each stage took."""
    seconds = [*summary["seconds"].items(), ("all", sum(summary["seconds"].values()))]
    return table(((stage, f"{value:.2f}") for stage, value in seconds), ("stage", "seconds"))


def result_html(title: str, summary: Mapping[str, Any]) -> str:
    """A result, for a notebook."""
    sections = {"Counts": counts_table(summary), "Estimates": estimates_table(summary)}
    if summary["left_open"]:
        sections["Gaps left open"] = holes_table(summary["left_open"], _NOTEBOOK_HOLES)
    folded = "".join(f"<details><summary>{name}</summary>{body}</details>" for name, body in sections.items())
    holes = "" if summary.get("verb") == "smooth" else holes_table(summary["holes"], _NOTEBOOK_HOLES)
    return f"<div><p><b>{escape(title)}</b></p>{changes_table(summary)}{holes}{folded}</div>"


def _percent(share: float) -> str:
    """Never rounded to none or all."""
    return "<0.1%" if share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        f"{value:,}" if isinstance(value, int) else f"{value:.4g}" if isinstance(value, float) else escape(str(value))
    )


def _listed(words: Sequence[str], most: int) -> str:
    return ", ".join(words[:most]) + (f", … ({len(words):,} in all)" if len(words) > most else "")
