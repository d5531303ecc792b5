"""Figures as Markdown tables, ready for the pages under docs/."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

Row = Mapping[str, Any]


def print_table(title: str, rows: Iterable[Row]) -> None:
    """Print each row as it comes, under the names of the first."""
    print(f"\n### {title}\n", flush=True)
    names: list[str] = []
    for row in rows:
        if not names:
            names = list(row)
            print(_line(names), "|" + "---|" * len(names), sep="\n")
        print(_line(_cell(row.get(name)) for name in names), flush=True)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return "–"
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
