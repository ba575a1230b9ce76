"""Ask the judge about differing prose and judged assertions: one call for all of each.

The items are named by path, with a boolean each, because graders that were written for fixture
folders reply with an object keyed so.
"""

from typing import Any

from pydantic import StrictBool

from fairtrial.core.jsontext import as_text, to_json
from fairtrial.metrics.ask import Reasoned, ask
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.judging.schemas import one_for_each

PROMPTS = ("prose.md", "assertions.md")


class _Match(Reasoned):
    match: StrictBool


class _Holds(Reasoned):
    holds: StrictBool


async def prose_differences(ctx: EvalContext, prose: dict[str, tuple[Any, Any]]) -> dict[str, str]:
    """Each path whose prose reaches another conclusion, with the judge's reason."""
    if not prose:
        return {}
    material = {
        "expected": [_written(expected) for expected, _ in prose.values()],
        "given": [_written(given) for _, given in prose.values()],
    }
    paths = tuple(prose)
    reply = await ask(ctx, "prose.md", one_for_each(_Match, paths), material, told={"paths": paths})
    return {
        path: verdict.reason or "the judge found another conclusion"
        for path, (_, verdict) in zip(paths, reply, strict=True)
        if not verdict.match
    }


async def judged_assertions(
    ctx: EvalContext, asked: dict[str, tuple[str, Any]]
) -> dict[str, tuple[bool, str]]:
    """For each key's rubric and subject, whether it holds and why."""
    if not asked:
        return {}
    material = {"given": [_written(subject) for _, subject in asked.values()]}
    told = {"rubrics": [(key, rubric) for key, (rubric, _) in asked.items()]}
    reply = await ask(ctx, "assertions.md", one_for_each(_Holds, tuple(asked)), material, told=told)
    return {
        key: (verdict.holds, verdict.reason) for key, (_, verdict) in zip(asked, reply, strict=True)
    }


def _written(value: Any) -> str:
    return as_text(value) or to_json(value)
