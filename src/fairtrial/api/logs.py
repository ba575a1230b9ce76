"""Read logs from Python."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.trial import Trial
from fairtrial.formats.logs import LogSource, Unreadable, read_logs


def read_traces(path: str | os.PathLike[str], **settings: Any) -> Iterator[Trial]:
    """Stream a file or folder of logs as trials. Each unreadable record is a warning.

    The settings are those of a suite's `traces`, such as `format` and `fields`.
    """
    return read_logs(LogSource.model_validate({"path": path, **settings}), Path(), _warn)


def _warn(record: Unreadable) -> None:
    warnings.warn(f"{record.place}: could not be read: {record.problem}", stacklevel=2)
