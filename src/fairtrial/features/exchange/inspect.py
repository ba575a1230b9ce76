"""Read a log of Inspect, `.eval` or `.json`, as scored trials."""

import importlib
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairtrial.clients.prices import with_cost
from fairtrial.core.case import Case, Trial
from fairtrial.core.errors import InputError, describe, missing_extra
from fairtrial.core.jsontext import as_text, from_json
from fairtrial.core.score import Scale, Score
from fairtrial.core.trace import Failure, Trace, TraceBuilder
from fairtrial.core.usage import Usage, total_usage
from fairtrial.formats.jsonstream import read_list, read_outline
from fairtrial.formats.text import open_bytes
from fairtrial.logs.messages import Call, Result, Transcriber, Utterance, speaker, stop_of
from fairtrial.logs.values import Json, dig, epoch_seconds
from fairtrial.metrics.checks.matching import shown
from fairtrial.runner.external import Results, reading

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# A log that is still being written has only the second.
_HEADERS = ("header.json", "_journal/start.json")
_ATTACHMENT = "attachment://"


def is_inspect_log(path: Path) -> bool:
    if _is_zip(path):
        with _archive(path, "zipfile") as archive:
            return any(name in _HEADERS for name in archive.namelist())
    return dig(read_outline(path), "eval", "task") is not None


def read_inspect_log(path: Path) -> Results:
    """Read a log. The task becomes the suite, the model the variant, and each epoch a repeat."""
    header = _zipped_header(path) if _is_zip(path) else read_outline(path)
    with reading(str(path), "Inspect log"):
        about = header["eval"]
        results = Results(
            tool="inspect",
            suite=str(about["task"]),
            origin=about.get("eval_id") or about.get("task_id"),
            models={about["model"]: about["model"]},
            tags=tuple(about.get("tags") or ()),
            notices=list(_notices(header)),
        )
    results.trials = _trials(path, about, results)
    return results


def _notices(header: Json) -> Iterator[str]:
    about = header["eval"]
    if (status := header.get("status", "started")) != "success":
        yield f'The log\'s status is "{status}", so samples that had not ended are missing.'
    if reducers := set(dig(about, "config", "epochs_reducer") or ()) - {"mean"}:
        yield f"Inspect joined epochs by {', '.join(sorted(reducers))}. Here they are averaged."
    for scorer in about.get("scorers") or ():
        has_grader = dig(scorer, "options", "model") or dig(about, "model_roles", "grader")
        if scorer["name"].startswith("model_graded") and not has_grader:
            yield f"{scorer['name']} had the model grade itself, so each model has its own grader."


def _trials(path: Path, about: Json, results: Results) -> Iterator[Trial]:
    options = {scorer["name"]: scorer.get("options") for scorer in about.get("scorers") or ()}
    grader = dig(about, "model_roles", "grader", "model")
    for place, sample in _zipped_samples(path) if _is_zip(path) else read_list(path, "samples"):
        with reading(place, "Inspect sample"):
            scores = {}
            for scorer, name, value, reason in _values(sample):
                scores[name] = _score(value, reason, sample)
                results.definitions[name] = [options.get(scorer), grader]
                if isinstance(value, bool) or _graded(value) is not None:
                    results.metrics[name] = Scale(pass_at=1.0)
            yield Trial(
                case=_case(sample, place),
                variant=about["model"],
                repeat=max(sample.get("epoch", 1) - 1, 0),
                trace=_trace(sample),
                scores=scores,
            )


def _values(sample: Json) -> Iterator[tuple[str, str, Any, str | None]]:
    """Yield each scorer with a metric's name, value and reason. A map has a metric for each key."""
    for scorer, score in (sample.get("scores") or {}).items():
        value, reason = score["value"], score.get("explanation")
        if isinstance(value, dict):
            yield from ((scorer, f"{scorer}.{key}", each, reason) for key, each in value.items())
        else:
            yield scorer, scorer, value, reason


def _graded(value: Any) -> float | None:
    return _GRADES.get(value, _WORDS.get(value.lower())) if isinstance(value, str) else None


def _score(value: Any, reason: str | None, sample: Json) -> Score:
    if sample.get("invalidation"):
        return Score(status="error", reason="the sample was marked as invalid in Inspect")
    if (number := _graded(value)) is None:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
    if not math.isfinite(number):
        problem = f"the value {shown(value)} is not a number"
        return Score(status="error", reason=problem, raw=(reason,) if reason else ())
    return Score(status="scored", value=number, reason=reason)


def _case(sample: Json, place: str) -> Case:
    asked = sample["input"]
    if isinstance(asked, list):  # Messages have random ids, which would keep two runs from pairing.
        asked = [{"role": said["role"], "content": _text(said, sample)} for said in asked]
    return Case(
        id=str(sample["id"]),
        input=_attached(asked, sample),
        reference=sample.get("target") or None,
        metadata=sample.get("metadata") or {},
        fields={"choices": sample["choices"]} if sample.get("choices") else {},
        place=place,
    )


def _trace(sample: Json) -> Trace:
    builder = TraceBuilder("tool_call")
    transcriber = Transcriber(builder)
    for message in sample.get("messages") or ():
        transcriber.add(_utterance(message, sample))
    choices = dig(sample, "output", "choices") or [{}]
    for model, usage, calls in _spending(sample):
        stop = stop_of(choices[0].get("stop_reason"))
        usage = with_cost(usage, model, calls=calls)
        builder.model_call(model=model, usage=usage, calls=calls, stop=stop)
    for retried in sample.get("error_retries") or ():
        builder.failures.append(Failure(kind="error", message=retried["message"], recovered=True))
    if error := sample.get("error"):
        builder.failures.append(Failure(kind="error", message=error["message"]))

    # A solver may set the output without adding a message.
    answer = _attached(dig(sample, "output", "completion"), sample)
    seconds = sample.get("working_time")
    return builder.build(
        "failed" if error else "ok",
        output={} if answer is None else {"answer": answer},
        started_at=epoch_seconds(sample.get("started_at")),
        duration_ms=None if seconds is None else 1000 * seconds,
        metadata={"limit": sample["limit"]} if sample.get("limit") else {},
    )


def _utterance(message: Json, sample: Json) -> Utterance:
    role, text = speaker(message["role"]), _text(message, sample)
    if role == "tool":
        failure = dig(message, "error", "message")
        call_id, name = message.get("tool_call_id"), message.get("function")
        return Utterance(role, results=[Result(failure or text, call_id, name, bool(failure))])
    calls = [
        Call(call["function"], _attached(call.get("arguments"), sample), call.get("id"))
        for call in message.get("tool_calls") or ()
    ]
    return Utterance(role, text, calls=calls)


def _text(message: Json, sample: Json) -> str:
    content = _attached(message.get("content"), sample)
    if not isinstance(content, list):
        return as_text(content)
    parts = (part for part in content if part["type"] != "reasoning")
    return "\n".join(part.get("text", f"[{part['type']}]") for part in parts)


def _attached(value: Any, sample: Json) -> Any:
    """Replace each reference to an attachment with the attachment's text."""
    if isinstance(value, dict):
        return {key: _attached(item, sample) for key, item in value.items()}
    if isinstance(value, list):
        return [_attached(item, sample) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return (sample.get("attachments") or {}).get(value.removeprefix(_ATTACHMENT), value)
    return value


def _spending(sample: Json) -> list[tuple[str, Usage, int | None]]:
    """Return each model's usage and calls, from events if possible: totals include graders."""
    if not sample.get("events"):
        totals = sample.get("model_usage") or {}
        return [(model, _usage(usage), None) for model, usage in totals.items()]
    calls = defaultdict(list)
    for event in sample["events"]:
        if event.get("type") in ("scorers", "scorer"):
            break
        if event["event"] == "model" and not event.get("error"):
            calls[event["model"]].append(_usage(dig(event, "output", "usage")))
    return [(model, total_usage(usages), len(usages)) for model, usages in calls.items()]


def _usage(usage: Json | None) -> Usage:
    if not usage:
        return Usage()
    read, written = usage.get("input_tokens_cache_read"), usage.get("input_tokens_cache_write")
    counted, cached = usage["input_tokens"], (read or 0) + (written or 0)
    # Older logs count cached tokens as input too, which only their own total shows.
    beyond = usage.get("total_tokens", 0) - counted - usage["output_tokens"]
    includes_cached = beyond != cached and beyond in (0, usage.get("reasoning_tokens"))
    return Usage(
        input_tokens=counted if includes_cached else counted + cached,
        output_tokens=usage["output_tokens"],
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=usage.get("reasoning_tokens"),
        cost_usd=usage.get("total_cost"),
    )


def _is_zip(path: Path) -> bool:
    with open_bytes(path) as file:
        return file.read(2) == b"PK"


def _zipped_header(path: Path) -> Any:
    with _archive(path) as archive:
        return from_json(archive.read(next(n for n in _HEADERS if n in archive.namelist())))


def _zipped_samples(path: Path) -> Iterator[tuple[str, Any]]:
    with _archive(path) as archive:
        # A sample that was written again is there twice, and its name gives the later one.
        for name in dict.fromkeys(archive.namelist()):
            if name.startswith("samples/") and name.endswith(".json"):
                yield f"{path}:{name}", from_json(archive.read(name))


@contextmanager
def _archive(path: Path, library: str | None = None) -> Iterator[Any]:
    """Open the ZIP file. Its members are Zstandard, which Python itself reads only from 3.14."""
    library = library or ("zipfile" if sys.version_info >= (3, 14) else "backports.zstd.zipfile")
    try:
        zipfile = importlib.import_module(library)
    except ImportError:
        zipfile = importlib.import_module("zipfile")  # Enough for older logs, which are Deflate.
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except NotImplementedError:
        raise missing_extra("Reading an .eval log", "inspect") from None
    except Exception as error:  # Each decompressor has its own.
        problem = f"this archive is damaged ({describe(error)}). Copy it again."
        raise InputError(problem, str(path)) from None
