"""Write another tool's dataset as a case file."""

import filecmp
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairtrial.core.atomic import replacing
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import to_json


def write_case_file(rows: Iterable[dict[str, Any]], path: Path) -> int:
    """Write every row or none, and return how many. A file that says otherwise is not replaced."""
    if path.suffix.lower() != ".jsonl":
        raise InputError("cases are written as JSON lines. End the name in .jsonl.", str(path))
    seen: Counter[str] = Counter()
    with replacing(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as out:
            for row in rows:
                out.write(f"{to_json(_with_own_id(row, seen))}\n")
        if not seen:
            raise InputError("the dataset has no rows. Name another.")
        if path.exists() and not filecmp.cmp(draft, path, shallow=False):
            raise InputError("this file exists and differs. Remove it, or name another.", str(path))
    return seen.total()


def _with_own_id(row: dict[str, Any], seen: Counter[str]) -> dict[str, Any]:
    """A dataset may hold several versions of a case, and a case file's ids must differ."""
    name = str(row.get("id") or "")
    seen[name] += 1
    return row | {"id": f"{name}~{seen[name]}"} if name and seen[name] > 1 else row
