"""Where logs are, as a suite says it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from fairtrial.core.frozen import Frozen
from fairtrial.formats.logs.fields import Fields

LogFormat = Literal[
    "auto",
    "chat",
    "exchanges",
    "spans",
    "claude-code",
    "codex",
    "events",
    "tau-bench",
    "tau2-bench",
    "interactions",
    "fairtrial",
]

# With what compression and rotation add: `calls.jsonl.1.gz`, `calls.log.2025-01-02`.
_LOG_NAME = re.compile(r"\.(json|jsonl|ndjson|log)([.-][\d._-]+)?(\.gz)?$", re.IGNORECASE)


class LogSource(Frozen):
    """A file or a folder of logs. A bare string is the path."""

    path: Path
    format: LogFormat = "auto"
    """Read only this format; any other record is unreadable."""
    fields: dict[str, str] = Field(default_factory=dict)
    """For records of your own shape: our name for a field, and its key or JMESPath."""
    encoding: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | Path) else given

    @field_validator("fields")
    @classmethod
    def _known_fields(cls, fields: dict[str, str]) -> dict[str, str]:
        Fields(fields)
        return fields


def is_log_name(path: Path) -> bool:
    return bool(_LOG_NAME.search(path.name))


def files_under(folder: Path) -> Iterator[Path]:
    """Every file that is not hidden, with `turn2` before `turn10`. Links to folders are left."""
    names = sorted((path.name for path in folder.iterdir()), key=_numbered)
    for path in (folder / name for name in names if not name.startswith(".")):
        if path.is_dir() and not path.is_symlink():
            yield from files_under(path)
        else:
            yield path


def _numbered(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
