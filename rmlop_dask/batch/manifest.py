"""A manifest: a JSON list, or JSON Lines, with an object for each input."""

import io
import json
import os
from typing import Any

from rmlop_dask.io.common.files import File


def read_manifest(file: File) -> list[dict[str, Any]]:
    """Its entries, with their keys as Python spells them, and their paths taken from the manifest's own folder."""
    if file.suffix not in (".json", ".jsonl", ".ndjson"):
        raise file.error("a manifest is a JSON list (.json) or JSON Lines (.jsonl)")
    with file.open() as stream, io.TextIOWrapper(stream, "utf-8-sig") as lines:
        text = lines.read()
    parts = [(0, text)] if text.lstrip().startswith("[") or file.suffix == ".json" else enumerate(text.split("\n"))
    entries: list[Any] = []
    for above, part in parts:
        try:
            value = json.loads(part) if part.strip() else []
        except json.JSONDecodeError as error:
            raise file.error(f"this is not JSON: {error.msg}", above + error.lineno) from None
        entries += value if isinstance(value, list) else [value]
    return [_entry(file, number, entry) for number, entry in enumerate(entries, 1)]


def _entry(file: File, number: int, given: Any) -> dict[str, Any]:
    pairs = given.items() if isinstance(given, dict) else [("input", given)]
    entry = {name.strip().lower().replace("-", "_"): value for name, value in pairs}
    if not (isinstance(entry.get("input"), str) and entry["input"]):
        raise file.error(f'entry {number} needs an "input", which is a path')
    words = [name for name in ("verb", "fill", "neighbors") if isinstance(entry.get(name), str)]
    entry |= {name: entry[name].strip().lower() for name in words}
    for name in ("input", "holes", "keep_open"):
        path = entry.get(name)
        if isinstance(path, str) and "://" not in path and (name, path.lower()) != ("holes", "auto"):
            entry[name] = os.path.join(os.path.dirname(file.path), os.path.expanduser(path))
    return entry
