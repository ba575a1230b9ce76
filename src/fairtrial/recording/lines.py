"""A recorded trial as a line of a log, with nothing in it that must not be written."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fairtrial.core.jsontext import strict_json
from fairtrial.core.secrets import keep_environment_secrets, redact
from fairtrial.core.trial import Trial
from fairtrial.exchange.lines import trial_line
from fairtrial.store.database import make_folder

RedactHook = Callable[[str], str]


def recorded_line(trial: Trial, hook: RedactHook | None) -> dict[str, Any]:
    """Its export line, after the hook has seen all that was said. Raises what the hook raises."""
    line: dict[str, Any] = json.loads(strict_json(trial_line(trial)))
    trace = line["trace"]
    if hook is None:
        return line

    def hide(owner: dict[str, Any], *keys: str) -> None:
        owner.update({key: _hidden(owner[key], hook) for key in keys if key in owner})

    hide(line, "input", "reference", "answer")
    for named in (line.get("fields", {}), trace["output"], trace["metadata"]):
        hide(named, *named)
    for step in trace["steps"]:
        hide(step, "text", "arguments", "result")
        for image in step.get("images", ()):
            hide(image, "url")
    for failure in trace["failures"]:
        hide(failure, "message")
    for score in line["scores"].values():
        hide(score, "reason", "parts", "raw")
    return line


def _hidden(value: Any, hook: RedactHook) -> Any:
    if isinstance(value, dict):
        return {_hidden(key, hook): _hidden(inner, hook) for key, inner in value.items()}
    if isinstance(value, list):
        return [_hidden(inner, hook) for inner in value]
    if not isinstance(value, str) or not value:
        return value
    if not isinstance(text := hook(value), str):
        raise TypeError(f"the redact hook returned a {type(text).__name__}, and must return text")
    return text


def line_text(line: dict[str, Any]) -> str:
    keep_environment_secrets()
    return redact(json.dumps(line))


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
