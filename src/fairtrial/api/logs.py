"""Read logs from Python."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.trial import Trial
from fairtrial.formats.logs import Unreadable, read_logs
from fairtrial.suite.loading import make_suite


def read_traces(path: str | os.PathLike[str], **settings: Any) -> Iterator[Trial]:
    """Stream a file or folder of logs as trials. Each unreadable record is a warning.

    The settings are those of a suite's `traces`, such as `format` and `fields`.
    """
    source = make_suite({"traces": {"path": path, **settings}}).traces
    return read_logs(source, Path(), _warn)


def _warn(record: Unreadable) -> None:
    warnings.warn(f"{record.place}: could not be read: {record.problem}", stacklevel=2)
