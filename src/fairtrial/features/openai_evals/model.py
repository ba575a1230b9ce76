"""Tell the files of OpenAI Evals from suites, without loading their reader."""

from pathlib import Path
from typing import Any


def is_registry(value: Any) -> bool:
    return isinstance(value, dict) and not is_config(value) and any(map(is_spec, value.values()))


def is_config(value: Any) -> bool:
    return isinstance(value, dict) and bool({"eval_spec", "completion_fns"} & value.keys())


def is_spec(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("class", entry.get("cls")), str)


def claims(file: Path, value: Any) -> bool:
    """Return whether a file may be a registry, a config, or samples."""
    return file.suffix.lower() == ".jsonl" or is_registry(value) or is_config(value)
