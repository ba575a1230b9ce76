"""Read and write the file of categories, which the user edits and commits."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from fairtrial.core.atomic import write_whole
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text, encodable
from fairtrial.core.secrets import redact
from fairtrial.features.explain.explanation import OTHER, Definition
from fairtrial.formats.yaml import read_yaml

_LONGEST_NAME = 100
_NOT_IN_A_NAME = re.compile(r"[^\w-]+")
_FORM = "Write `categories:`, and under it a `- name:` and a `description:` for each."
_HEADING = """\
# A judge drafted these kinds of failure. Rename, merge, split or add to them, and commit the file.
# `fairtrial explain` sorts each later run by them, and puts what fits none under "other".
"""


def default_file(suite_file: Path | None, suite_name: str) -> Path:
    """Return where a suite's categories are kept: beside its file, or in the working folder."""
    if suite_file is None:
        return Path(f"{_NOT_IN_A_NAME.sub('-', suite_name).strip('-')}.categories.yaml")
    lead = "" if suite_file.stem == "suite" else f"{suite_file.stem}."
    return suite_file.with_name(f"{lead}categories.yaml")


def read_categories(path: Path) -> list[Definition] | None:
    """Return the file's categories, or `None` if the file is yet to be drafted."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError("categories are kept as YAML. Name a file that ends in .yaml.", str(path))
    if not os.path.lexists(path):
        return None
    document = read_yaml(path)
    listed, above = document.value, tuple[str, ...]()
    if isinstance(listed, dict) and listed.keys() == {"categories"}:
        listed, above = listed["categories"], ("categories",)
    if isinstance(listed, dict) and all(not isinstance(v, dict | list) for v in listed.values()):
        names = list(listed)
        entries = [{"name": name, "description": text} for name, text in listed.items()]
        return checked(entries, lambda *keys: document.place(*above, *(names[k] for k in keys[:1])))
    if not isinstance(listed, list):
        raise InputError(f"this is no list of categories. {_FORM}", document.place())
    return checked(listed, lambda *keys: document.place(*above, *keys))


def checked(entries: Sequence[Any], place: Callable[..., str | None]) -> list[Definition]:
    """Return the entries as definitions, or raise `InputError`. "other" needs no entry."""
    found: dict[str, Definition] = {}
    for index, entry in enumerate(entries):
        fields = entry if isinstance(entry, dict) else {"name": entry}
        for key, value in fields.items():
            if key not in Definition.model_fields:
                hint = did_you_mean(key, Definition.model_fields) or " Use name, description, fix."
                raise InputError(f'a category has no key "{key}".{hint}', place(index, key))
            if isinstance(value, dict | list):
                raise InputError(f"the {key} is not text. Put it in quotes.", place(index, key))
        texts = {key: " ".join(redact(as_text(value)).split()) for key, value in fields.items()}
        name = texts.get("name", "")
        if not 0 < len(name) <= _LONGEST_NAME:
            problem = f"a category needs a name of 1 to {_LONGEST_NAME} characters. Give it one."
            raise InputError(problem, place(index))
        if name_key(name) in found:
            raise InputError(f'two categories are named "{name}". Rename one.', place(index))
        if name_key(name) != OTHER:
            found[name_key(name)] = Definition(**texts)
    if not found:
        raise InputError(f"there are no categories. {_FORM}", place())
    return list(found.values())


def name_key(name: str) -> str:
    """Return a name without what typing it again may change: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def check_writable(path: Path) -> None:
    """Refuse, before any call, a file to which the draft could not be written."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(
            "its folder is missing or read-only. Name another file with --categories.", str(path)
        )


def write_categories(path: Path, definitions: Sequence[Definition]) -> None:
    """Write a draft to a new file. A file that has appeared meanwhile is not written over."""
    listed = [each.model_dump(exclude_defaults=True) for each in definitions]
    text = yaml.safe_dump({"categories": listed}, sort_keys=False, allow_unicode=True, width=98)
    path.touch(exist_ok=False)
    write_whole(path, encodable(_HEADING + text))
