"""Write the request for a better prompt, check the reply, and save the new prompt."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from fairtrial.core.case import Trial
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, encodable, from_json, to_json
from fairtrial.features.optimize.subject import Subject
from fairtrial.formats.prompts import Prompt, read_prompt
from fairtrial.targets.messages import variables_of, visible_fields

_REVISED = re.compile(r".*<revised>(.*?)</revised>", re.DOTALL)
_LONGEST_SHOWN = 3000


def request_for(
    subject: Subject, template: str, cases: Sequence[Mapping[str, Any]], refusal: str | None
) -> str:
    """Return the proposer's whole prompt. `refusal` is what was wrong with the last reply."""
    return read_prompt(Path(__file__).with_name("propose.md")).render(
        {
            "role": "system message" if subject.role == "system" else "user message",
            "template": template,
            "cases": cases,
            "metric": subject.metric,
            "direction": "higher" if subject.scale.higher_is_better else "lower",
            "variables": sorted(variables_of(subject.prompt)),
            "refusal": refusal,
        }
    )


def example_of(trial: Trial, subject: Subject) -> dict[str, Any]:
    """Return a training trial as the proposer sees it, without scores that have no value."""
    case, trace = trial.case, trial.trace
    given = visible_fields(case, case.input) | {"turns": [turn.say for turn in case.turns]}
    names = sorted(subject.reads - {"question"} | {"turns"})
    example = {
        "given": {name: _cut(given[name]) for name in names if given.get(name)},
        "tools called": [call.name for call in trace.tool_calls],
        "answer": _cut(trace.answer),
        "failure": trace.status != "ok" and [_cut(each.message) for each in trace.failures],
        "reference": _cut(case.reference),
        "grades": {
            name: {"value": score.value} | ({"reason": _cut(score.reason)} if score.reason else {})
            for name, score in trial.scores.items()
            if score.value is not None
        },
    }
    return {key: value for key, value in example.items() if value or key == "answer"}


def template_in(reply: str, original: Prompt) -> str:
    """Return the template in the proposer's reply, or raise `InputError` to refuse it."""
    found = _REVISED.match(reply)
    if not found or not found[1].strip():
        raise InputError("the reply held no template between <revised> and </revised>.")
    text = encodable(found[1].strip()).replace("\r\n", "\n")
    before, after = variables_of(original), variables_of(Prompt(text))
    if dropped := before - after:
        raise InputError(f'it dropped the variable "{min(dropped)}".')
    # A field that the original never showed the model may well hold the answer.
    if added := after - before:
        raise InputError(f'it used the variable "{min(added)}", which the original does not.')
    return text


def file_text(subject: Subject, text: str, note: str | None = None) -> str:
    """Return a prompt file's text, with the original's name and settings and a new version."""
    original = subject.prompt
    mark = f"optimized-{Prompt(text, params=original.params).hash[:6]}"
    front_matter = {
        "name": original.name or f"{subject.suite.title}.{subject.role}",
        "version": f"{original.version}-{mark}" if original.version else mark,
        **({"params": original.params} if original.params else {}),
        **original.front_matter,
        **({"optimized": note} if note else {}),
    }
    plain = from_json(to_json(front_matter))  # PyYAML will not write a subclass of `str`.
    written = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=1000)
    return f"---\n{written}---\n{text}\n"


def write_beside(subject: Subject, contents: str) -> Path:
    """Write a new file beside the original and return its path. An identical file is reused."""
    original = subject.prompt.path or subject.suite.folder / f"{subject.role}.md"
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    data = contents.encode()
    while True:
        path = original.with_name(f"{original.stem}.optimized{next(numbers)}.md")
        try:
            with path.open("xb") as file:
                file.write(data)
        except FileExistsError:
            if not path.is_file() or path.read_bytes() != data:
                continue
        return path


def _cut(value: Any) -> str:
    text, half = as_text(value), _LONGEST_SHOWN // 2
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:half]} […] {text[-half:]}"
