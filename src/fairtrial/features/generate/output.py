"""Turn drafts into the rows of a case file, and write a file that does not exist yet."""

import io
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint, to_json
from fairtrial.features.generate.attempt import Draft
from fairtrial.features.generate.model import MODEL_WRITTEN
from fairtrial.formats.row import ROLE_OF, plain
from fairtrial.render.data import write_rows

_SUFFIXES = (".csv", ".jsonl", ".json", ".yaml", ".yml")
_COLUMNS = (
    *("id", "question", "reference", "tags", "source", "quotation", "source_2", "quotation_2"),
    *("gold", "group", "written_by"),
)


def row_of(draft: Draft, group: str, model: str, gold_names: Mapping[str, str]) -> dict[str, Any]:
    row: dict[str, Any] = {
        "id": f"q-{fingerprint(draft.question)[:8]}",
        "question": draft.question,
        "reference": draft.reference,
        "tags": [draft.kind, MODEL_WRITTEN],
    }
    for suffix, passage, quotation in zip(
        ("", "_2"), draft.passages, draft.quotations, strict=False
    ):
        row |= {f"source{suffix}": passage.source, f"quotation{suffix}": quotation}
    holders = (*draft.passages, *draft.also_in)
    sources = [source for each in holders for source in (each.source, *each.copies)]
    gold = [] if draft.kind == "unanswerable" else [gold_names[s] for s in dict.fromkeys(sources)]
    return row | {"gold": gold, "group": group, "written_by": model}


def check_fields(fields: Mapping[str, str]) -> None:
    """Refuse an added column that would be read in place of one that is written."""
    for name in fields:
        if not name.strip() or plain(name) in (*_COLUMNS, *ROLE_OF):
            raise InputError(f'--field cannot add a column "{name}". Give it another name.')


def check_new_file(path: Path) -> None:
    """Refuse, before any call, a file that exists or could not be written."""
    if os.path.lexists(path):
        raise _exists(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"the cases' file must end in one of {', '.join(_SUFFIXES)}.", str(path))
    folder = next(place for place in path.absolute().parents if place.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError("this file cannot be written. Name another for --output.", str(path))


def write_new_file(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write the whole file or none of it, and never over one that has appeared meanwhile."""
    content = _text_of(rows, path.suffix.lower()).encode()
    draft = path.with_name(f".fairtrial-{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            try:
                path.hardlink_to(draft)
            except OSError:  # Some file systems have no links. If the file exists, this fails too.
                path.touch(exist_ok=False)
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        fix = "Name another for --output: the replies are cached."
        raise InputError(f"cannot be written ({error.strerror}). {fix}", str(path)) from None


def _exists(path: Path) -> InputError:
    return InputError(
        "this file exists, and is never overwritten. Name another for --output, or remove it.",
        str(path),
    )


def _text_of(rows: Sequence[Mapping[str, Any]], suffix: str) -> str:
    if suffix == ".jsonl":
        return "".join(f"{to_json(row)}\n" for row in rows)
    if suffix == ".json":
        return "[\n" + ",\n".join(map(to_json, rows)) + "\n]\n"
    if suffix == ".csv":
        columns, out = list(dict.fromkeys([*_COLUMNS, *rows[0]])), io.StringIO()
        flat = ({**row, "tags": ", ".join(row["tags"])} for row in rows)
        write_rows(columns, ([row.get(name, "") for name in columns] for row in flat), out)
        # Excel reads UTF-8 only after a byte-order mark.
        return out.getvalue() if out.getvalue().isascii() else f"\ufeff{out.getvalue()}"
    import yaml

    return yaml.safe_dump(list(rows), allow_unicode=True, sort_keys=False, width=100)
