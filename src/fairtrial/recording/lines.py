"""A recorded trial as a line of a log, with nothing in it that must not be written."""

import functools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fairtrial.core.jsontext import strict_json
from fairtrial.core.secrets import redacted
from fairtrial.core.trial import Trial
from fairtrial.exchange.lines import trial_line
from fairtrial.formats.env_files import keep_env_file_secrets
from fairtrial.recording.redaction import RedactHook, Redactor
from fairtrial.store.database import make_folder


def recorded_line(trial: Trial, hook: RedactHook | None) -> dict[str, Any]:
    """Return the trial's export line, once the hook has seen it and its secrets are hidden."""
    _keep_env_files_once()
    if hook is not None:
        # Read back first, so that the hook sees an object that JSON cannot hold as its `repr`.
        trial = Redactor(hook).trial(Trial.from_json(trial.to_json()))
    line: dict[str, Any] = json.loads(strict_json(trial_line(redacted(trial))))
    return line


@functools.cache
def _keep_env_files_once() -> None:
    keep_env_file_secrets(Path())


def append_lines(path: Path, texts: Iterable[str]) -> None:
    """In one write, so that processes can share a log; opened afresh, so that it can be rotated."""
    make_folder(path.parent)
    data = "".join(f"{text}\n" for text in texts).encode()
    with path.open("a+b", buffering=0) as log:
        if log.seekable() and log.seek(0, os.SEEK_END):
            log.seek(-1, os.SEEK_END)
            if log.read(1) != b"\n":  # A crash or a full disk cut the last line short.
                data = b"\n" + data
        if log.write(data) != len(data):
            raise OSError(f"only part of the lines fitted in {path}")
