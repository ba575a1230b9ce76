"""Read the results that `promptfoo eval --output FILE.json` writes, as scored trials."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.clients.prices import with_cost
from fairtrial.core.case import Case, Trial
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.numbers import count_of
from fairtrial.core.score import Scale, Score
from fairtrial.core.trace import Failure, Trace, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.formats.jsonstream import read_list, read_outline
from fairtrial.logs.messages import stop_of
from fairtrial.logs.values import Json, dig
from fairtrial.metrics.checks.matching import shown
from fairtrial.runner.external import Results, reading

_VERSION = 3
_ERROR = 2  # A `failureReason`; 1 is an assertion that failed.
_LONGEST_LABEL = 40
# promptfoo records an assertion that crashed as one that failed. Only its reason tells them apart.
_CRASHES = (
    "Custom function threw error",
    "Python code execution failed",
    "Ruby code execution failed",
)


def is_promptfoo_results(path: Path) -> bool:
    results = read_outline(path).get("results")
    return isinstance(results, dict) and {"version", "results"} <= results.keys()


def read_promptfoo_results(path: Path) -> Results:
    """Read the results. A provider with a prompt is a variant, and a test's `vars` are a case."""
    outline = read_outline(path)
    if (version := dig(outline, "results", "version")) != _VERSION:
        raise InputError(
            f"these results are of version {version}, and only version {_VERSION} can be read. "
            "Write them with a current promptfoo.",
            str(path),
        )
    with reading(str(path), "promptfoo file"):
        columns = outline["results"]["prompts"]
        variants = _variant_names(columns)
        results = Results(
            tool="promptfoo",
            suite=str(dig(outline, "config", "description") or "promptfoo"),
            origin=outline.get("evalId"),
            metrics={"pass": Scale(pass_at=1.0)},
            models=dict(zip(variants, (column["provider"] for column in columns), strict=True)),
        )
        results.trials = _trials(path, variants, _counted(columns), results)
    return results


def _variant_names(columns: list[Json]) -> list[str]:
    prompts = list(dict.fromkeys((column["raw"], column.get("label")) for column in columns))
    names, seen = [], Counter[str]()
    for column in columns:
        name, raw, label = column["provider"], column["raw"], column.get("label")
        if len(prompts) > 1:
            is_named = label and label != raw and len(label) <= _LONGEST_LABEL and "{" not in label
            name += f"/{label}" if is_named else f"/prompt{prompts.index((raw, label)) + 1}"
        seen[name] += 1  # One provider may be listed twice, with other settings.
        names.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return names


def _counted(columns: list[Json]) -> int:
    counts = ("testPassCount", "testFailCount", "testErrorCount")
    return sum(dig(column, "metrics", count) or 0 for column in columns for count in counts)


def _trials(path: Path, variants: list[str], counted: int, results: Results) -> Iterator[Trial]:
    tests_of: dict[str, set[str]] = defaultdict(set)
    for place, row in read_list(path, "results", "results"):
        with reading(place, "promptfoo result"):
            case = _case(row, place)
            tests_of[case.id].add(case.fingerprint())
            counted -= 1
    if counted > 0:
        results.notices.append(
            f"promptfoo counted {count_of(counted, 'result')} that the file lacks, as it does "
            "when a score is not a number. They are left out here."
        )

    for place, row in read_list(path, "results", "results"):
        with reading(place, "promptfoo result"):
            case, variant = _case(row, place), variants[row["promptIdx"]]
            if len(tests_of[case.id]) > 1:  # The same vars, held to other assertions.
                case = case.model_copy(update={"id": f"{case.id}-{case.fingerprint()[:6]}"})
            results.models[variant] = row["provider"]["id"]
            yield Trial(case=case, variant=variant, trace=_trace(row), scores=_scores(row))


def _case(row: Json, place: str) -> Case:
    test = row["testCase"]
    # A result's own `vars` may have gained values of the moment, such as a session's id.
    asked = test.get("vars", row.get("vars")) or {}
    about = {"description": test["description"]} if test.get("description") else {}
    return Case(
        id=fingerprint(asked)[:12],
        input=asked,
        metadata=about | (test.get("metadata") or {}),
        fields={key: test[key] for key in ("assert", "threshold") if test.get(key)},
        place=place,
    )


def _trace(row: Json) -> Trace:
    builder, response = TraceBuilder(), row.get("response") or {}
    builder.message("user", as_text(dig(row, "prompt", "raw")))
    tokens, answer = response.get("tokenUsage") or {}, response.get("output")
    usage = Usage(
        input_tokens=tokens.get("prompt"),
        output_tokens=tokens.get("completion"),
        cost_usd=response.get("cost"),  # The result's own `cost` is 0 where it is not known.
    )
    stop = stop_of(response.get("finishReason"))
    model = row["provider"]["id"]
    builder.model_call(
        model=model, usage=with_cost(usage, model, calls=None), stop=stop, calls=None
    )
    if answer is not None:
        builder.message("assistant", as_text(answer))
    has_failed = row.get("failureReason") == _ERROR and answer is None
    if has_failed:
        builder.failures.append(Failure(kind="error", message=as_text(row.get("error"))))
    return builder.build(
        "failed" if has_failed else "ok",
        output={} if isinstance(answer, str | None) else {"answer": answer},
        duration_ms=None if response.get("cached") else row.get("latencyMs"),
    )


def _scores(row: Json) -> dict[str, Score]:
    grading = row.get("gradingResult") or {}
    checks = grading.get("componentResults") or []
    named = row.get("namedScores") or {}
    if row.get("failureReason") == _ERROR:
        error = Score(status="error", reason=as_text(row.get("error")))
        return {"pass": error, "score": error}
    if not checks and not row["testCase"].get("assert") and row["success"]:
        unchecked = Score(status="not_applicable", reason="the test has no assertions")
        return {"pass": unchecked, "score": unchecked}

    scores = {
        "pass": _score(row["success"], checks, grading.get("reason")),
        "score": _score(row.get("score"), checks, grading.get("reason")),
    }
    for name, value in named.items():
        own = [check for check in checks if dig(check, "assertion", "metric") == name]
        reason = "; ".join(check.get("reason") or "" for check in own) or None
        scores[f"named.{name}" if name in ("pass", "score") else name] = _score(value, own, reason)
    return scores


def _score(value: Any, checks: list[Json], reason: str | None) -> Score:
    for check in checks:
        message = check.get("reason") or ""
        if dig(check, "metadata", "graderError") or message.startswith(_CRASHES):
            return Score(status="error", reason=message)
    if not isinstance(value, int | float):
        return Score(status="error", reason=f"the value {shown(value)} is not a number")
    return Score(status="scored", value=float(value), reason=reason)
