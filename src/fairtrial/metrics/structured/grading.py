"""Grade structured output: decisions by code, prose by a judge.

The items are named by path, with a boolean each, because graders that were written for fixture
folders reply with an object keyed so.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import StrictBool

from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.patterns import without_blocking
from fairtrial.core.score import Reading
from fairtrial.formats.fixtures import (
    STRUCTURAL_PREFIXES,
    Assertion,
    checked,
    read_assertions,
    read_prose_fields,
)
from fairtrial.metrics.ask import Reasoned, ask, sampled
from fairtrial.metrics.binding import read_once
from fairtrial.metrics.checks.json import parse_json
from fairtrial.metrics.checks.matching import NO_REFERENCE, plain, shown, switch
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable, pending
from fairtrial.metrics.judging.schemas import one_for_each
from fairtrial.metrics.structured.compare import (
    ABSENT,
    COMMAND_KEYS,
    Comparison,
    Output,
    described,
    holds,
    path_to,
    read_output,
    subject_of,
)

_PROSE = Path(__file__).with_name("prose.md")
_ASSERTIONS = Path(__file__).with_name("assertions.md")


class _Match(Reasoned):
    match: StrictBool


class _Holds(Reasoned):
    holds: StrictBool


async def prose_differences(ctx: EvalContext, prose: dict[str, tuple[Any, Any]]) -> dict[str, str]:
    """Return each path whose prose reaches another conclusion, with the judge's reason."""
    if not prose:
        return {}
    material = {
        "expected": [_written(expected) for expected, _ in prose.values()],
        "given": [_written(given) for _, given in prose.values()],
    }
    paths = tuple(prose)
    reply = await ask(ctx, _PROSE, one_for_each(_Match, paths), material, told={"paths": paths})
    return {
        path: verdict.reason or "the judge found another conclusion"
        for path, (_, verdict) in zip(paths, reply, strict=True)
        if not verdict.match
    }


async def judged_assertions(
    ctx: EvalContext, asked: dict[str, tuple[str, Any]]
) -> dict[str, tuple[bool, str]]:
    """Ask the judge whether each assertion holds, and return the verdicts with reasons."""
    if not asked:
        return {}
    material = {"given": [_written(subject) for _, subject in asked.values()]}
    told = {"rubrics": [(key, rubric) for key, (rubric, _) in asked.items()]}
    reply = await ask(ctx, _ASSERTIONS, one_for_each(_Holds, tuple(asked)), material, told=told)
    return {
        key: (verdict.holds, verdict.reason) for key, (_, verdict) in zip(asked, reply, strict=True)
    }


def _written(value: Any) -> str:
    return as_text(value) or to_json(value)


USUAL_PROSE = (
    "rationale",
    "reason",
    "reasons",
    "drop_reason",
    "blockers",
    "notes",
    "summary",
    "explanation",
    "details",
    "description",
)


def check_options(
    *,
    prose: Sequence[str] | None = None,
    schema_file: Path | None = None,
    assertions: Mapping[str, Any] | Path | None = None,
    missing: str = "fail",
    **_: Any,
) -> None:
    ignores_missing(missing)
    prose_keys(None, prose, schema_file)
    assertions_of(None, assertions)


def ignores_missing(missing: str) -> bool:
    if missing not in ("fail", "ignore"):
        raise InputError(f"missing is {shown(missing)}. Write fail or ignore.")
    return missing == "ignore"


def expected_value(reference: Any) -> Any:
    """Return the reference as an object or a list, parsing a spreadsheet's JSON text."""
    expected = _decoded(reference)
    if not isinstance(expected, dict | list):
        raise InputError(
            f"the reference {shown(reference)} is not a JSON object or list. "
            "Write one, or use another metric."
        )
    return expected


def with_numbers_of(given: Any, listed: list[Any]) -> list[Any]:
    """Convert references such as `2.5` and `true`, which a case file's list holds as text.

    Where the answer has a number or a boolean in that place, the text is read as one again.
    """
    if not isinstance(given, list) or len(given) != len(listed):
        return listed
    return [
        _decoded(one) if isinstance(other, int | float) else one
        for one, other in zip(listed, given, strict=True)
    ]


def with_spellings_of(given: Any, expected: Any, written: Any) -> Any:
    """Return the expected value, with YAML's spelling of each number that the answer gives as text.

    `written` has the shape of `expected`, and holds those spellings.
    """
    if isinstance(expected, dict) and isinstance(given, dict) and isinstance(written, dict):
        return {
            key: with_spellings_of(given.get(key), value, written.get(key))
            for key, value in expected.items()
        }
    if isinstance(expected, list) and isinstance(given, list) and isinstance(written, list):
        if len(expected) == len(given) == len(written):
            return list(map(with_spellings_of, given, expected, written))
        return expected
    is_spelled = type(expected) in (int, float) and isinstance(written, str)
    return written if is_spelled and isinstance(given, str) else expected


def prose_keys(own: Any, prose: Sequence[str] | None, schema_file: Path | None) -> Sequence[str]:
    if prose is not None and schema_file is not None:
        raise InputError("prose and schema_file both name the prose fields. Keep one.")
    if own not in (None, ""):
        return checked(list[str], _decoded(own), "the case's prose_fields")
    if schema_file is not None:
        return read_once(read_prose_fields, Path(schema_file))
    return USUAL_PROSE if prose is None else checked(list[str], prose, "prose")


def assertions_of(own: Any, option: Mapping[str, Any] | Path | None) -> dict[str, Assertion]:
    given = option if own in (None, "") else _decoded(own)
    if isinstance(given, Path):
        return read_once(read_assertions, given)
    return checked(dict[str, Assertion], given, "assertions") if given else {}


def _decoded(value: Any) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


_MOST_LISTED = 20


@metric(
    needs=("answer", "reference"),
    judge_calls="0, or 1 when prose differs, and 1 for judged assertions",
    prompts=(_PROSE.name, _ASSERTIONS.name),
    check=check_options,
    version=2,
)
async def fields(
    item: Item,
    ctx: EvalContext,
    *,
    prose: Sequence[str] | None = None,
    schema_file: Path | None = None,
    missing: Literal["fail", "ignore"] = "fail",
    exact: bool = False,
    assertions: dict[str, Assertion] | Path | None = None,
) -> float | None:
    """Whether the answer's JSON has the reference's decisions, and prose that means the same.

    Decisions are compared by code: texts ignoring case and spacing, lists in order, and `true`
    is not `1`. An unquoted `9.90` in YAML matches both the number and the text `"9.90"`. Extra
    keys are ignored. Prose that differs goes to the judge in one call, unless a decision has
    failed. An answer that is not JSON is `{"raw_output": text}`. An answer of which nothing was
    compared cannot pass. A case's own `prose_fields` and `assertions` override the options, and
    one with `manual: true` is left for a person.

    Args:
        prose: The keys whose values are prose, at any depth. By default `rationale`, `reason`,
            `reasons`, `drop_reason`, `blockers`, `notes`, `summary`, `explanation`, `details`
            and `description`.
        schema_file: A `grading-schema.json` that lists them, as `prose_fields`.
        missing: Whether a key that the answer lacks should `fail`, or be `ignore`d.
        exact: Use no judge, and require the whole value to be equal, with no extra keys.
        assertions: Named predicates, or their JSON file. Each that the reference has as a key
            is run, and must give that key's true or false.

    Example:
        metrics: [{fields: {prose: [summary], missing: ignore}}]
    """
    reference = item.get("reference")
    if not plain(reference):
        return not_applicable(NO_REFERENCE)
    if switch(item.get("manual"), "manual"):
        return pending(f"check by hand that the answer has these properties: {plain(reference)}")

    expected = expected_value(reference)
    defined = assertions_of(item.get("assertions"), assertions)
    named = {key: one for key, one in defined.items() if _has_key(expected, key)}
    if defined and not named and not item.get("assertions"):
        raise InputError(
            "the reference names none of the assertions, so none would be run. "
            f'Add a key such as "{next(iter(defined))}": true to it.'
        )
    asked_for = frozenset(
        key
        for key in COMMAND_KEYS
        if _has_key(expected, key) or any(one.field == key for one in named.values())
    )
    output = read_output(item.get("answer"), asked_for)
    if output.problem and exact and output.is_from_command:
        raise CallFailed(output.problem)
    if output.problem and not _may_pass_unparsed(output, asked_for, named, exact):
        return Reading(0, output.problem, parts={"output": output.value})

    if isinstance(reference, list):
        expected = with_numbers_of(output.value, expected)
    if written := item.get("written_reference"):
        expected = with_spellings_of(output.value, expected, written)
    keys = prose_keys(item.get("prose_fields"), prose, schema_file)
    comparison = Comparison(keys, ignores_missing(missing), exact)
    comparison.compare(_literal_part(expected, defined, comparison), output.value)
    if exact and not named:
        comparison.refuse_extra_keys(expected, output.value)
    for_judge = await _run_assertions(named, expected, output.value, comparison)

    if comparison.differences:
        return _verdict(comparison.differences)
    if not comparison.compared:
        return Reading(0, f"no expected key is in the answer: {shown(output.value)}")
    if not comparison.prose and not for_judge:
        return 1.0
    return await _judge(ctx, comparison, for_judge, expected)


def _has_key(expected: Any, key: str) -> bool:
    return isinstance(expected, dict) and key in expected


def _may_pass_unparsed(
    output: Output, asked_for: frozenset[str], named: dict[str, Assertion], exact: bool
) -> bool:
    """Return whether a crash or plain text may pass, because the case tests for just that."""
    is_judged_whole = any(not assertion.field for assertion in named.values())
    has_text = bool(plain(output.value["raw_output"])) and not output.has_crashed
    return not exact and (bool(asked_for) or (is_judged_whole and has_text))


def _literal_part(expected: Any, defined: dict[str, Assertion], comparison: Comparison) -> Any:
    """Return the expected value without the keys that stand for assertions."""
    if not defined or not isinstance(expected, dict):
        return expected
    literal = {}
    for key, value in expected.items():
        if key in defined:
            continue
        if str(key).startswith(STRUCTURAL_PREFIXES):
            comparison.differences[path_to(key)] = "no assertion has this name"
        else:
            literal[key] = value
    return literal


async def _run_assertions(
    named: dict[str, Assertion], expected: Any, value: Any, comparison: Comparison
) -> dict[str, tuple[str, Any]]:
    """Record the assertions that code decides, and return each other's rubric and subject."""
    for_judge = {}
    for key, assertion in named.items():
        subject = subject_of(assertion, value)
        comparison.compared += subject is not ABSENT
        if assertion.type == "judge" and subject is not ABSENT:
            for_judge[key] = (assertion.rubric, subject)
        elif await without_blocking(partial(holds, assertion, subject)) != bool(expected[key]):
            seen = described(assertion, subject)
            comparison.differences[path_to(key)] = _unmet(expected[key], seen)
    return for_judge


async def _judge(
    ctx: EvalContext, comparison: Comparison, for_judge: dict[str, tuple[str, Any]], expected: Any
) -> float | None:
    if for_judge and (comparison.exact or ctx.client is None):
        fix = "Turn `exact` off" if comparison.exact else 'Give the suite a "judge"'
        raise InputError(f'the assertion "{next(iter(for_judge))}" needs a judge. {fix}.')
    if ctx.client is None:
        raise InputError(
            f"the prose at {', '.join(comparison.prose)} differs, and only a judge can say whether "
            'it means the same. Give the suite a "judge", or set `prose: []` to compare it as text.'
        )

    async def once() -> float:
        differences = await prose_differences(ctx, comparison.prose)
        if not differences:
            for key, (held, reason) in (await judged_assertions(ctx, for_judge)).items():
                if held != bool(expected[key]):
                    seen = reason or "the judge disagrees"
                    differences[path_to(key)] = _unmet(expected[key], seen)
        return _verdict(differences)

    return await sampled(ctx, once)


def _unmet(wanted: Any, seen: str) -> str:
    return f"should {'hold' if wanted else 'not hold'}, but {seen}"


def _verdict(differences: dict[str, str]) -> float:
    if not differences:
        return 1.0
    listed = [f"{path}: {problem}" for path, problem in differences.items()]
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
    return Reading(0, "; ".join(listed), parts={"differences": differences})
