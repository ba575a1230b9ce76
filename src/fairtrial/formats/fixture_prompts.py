"""Put together the prompt of a fixture folder's case."""

import re
from pathlib import Path

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.fixture_files import CorpusEntry, StepConfig, read_as
from fairtrial.formats.text import read_text

STEP_CONFIG = "step-config.json"
SYSTEM_PROMPT = "system-prompt.md"

_HEADING = re.compile(r"(#{1,6})(?:\s|$)")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


def system_text(fixtures: Path) -> str:
    """The step's section of its skill and the output's spec; or else `system-prompt.md`."""
    config_file = fixtures / STEP_CONFIG
    if not config_file.is_file():
        if not (fixtures / SYSTEM_PROMPT).is_file():
            problem = f"there is no {STEP_CONFIG} or {SYSTEM_PROMPT} beside these cases. Add one."
            raise InputError(problem, str(fixtures))
        return read_text(fixtures / SYSTEM_PROMPT)

    config = read_as(StepConfig, config_file)
    candidates = (folder / config.skill_md for folder in (fixtures, *fixtures.parents))
    skill = next((path for path in candidates if path.is_file()), None)
    if skill is None:
        problem = f'"{config.skill_md}" is not in this folder or any above it. Correct skill_md.'
        raise InputError(problem, str(config_file))
    section = _section(skill, config.step_heading.strip(), config_file)
    spec = fixtures / "output-spec.md"
    return f"{section}\n\n{read_text(spec)}" if spec.is_file() else section


def user_text(case: Path) -> str:
    """The step's template, filled in; with none, the corpus and roster and then the report."""
    report, corpus, roster = read_text(case / "report.md"), _corpus(case), _roster(case)
    template = case.parent / "user-prompt-template.md"
    if not template.is_file():
        return "\n\n".join(part for part in (corpus.rstrip(), roster, report) if part)
    text = read_text(template)
    try:
        return text.format(report=report, corpus=corpus, roster=roster or "(none)")
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"this template cannot be filled ({error}). Its slots are {{report}}, {{corpus}} and "
            "{roster}; write any other brace twice.",
            str(template),
        ) from None


def _section(skill: Path, heading: str, config_file: Path) -> str:
    """From the heading up to the next of the same or a higher level."""
    lines = read_text(skill).split("\n")
    levels = _heading_levels(lines)
    start = next((index for index in levels if lines[index].rstrip() == heading), None)
    if start is None:
        nearest = did_you_mean(heading, (lines[index] for index in levels))
        problem = f'{skill} has no heading "{heading}".{nearest or " Correct step_heading."}'
        raise InputError(problem, str(config_file))
    ends = (index for index, level in levels.items() if index > start and level <= levels[start])
    return "\n".join(lines[start : next(ends, None)]).rstrip()


def _heading_levels(lines: list[str]) -> dict[int, int]:
    """The level of each line that is a heading, which none inside a code fence is."""
    levels = {}
    fence = ""
    for index, line in enumerate(lines):
        marks = _FENCE.match(line)
        if fence:
            if marks and marks[1].startswith(fence) and line.strip() == marks[1]:
                fence = ""
        elif marks:
            fence = marks[1]
        elif heading := _HEADING.match(line):
            levels[index] = len(heading[1])
    return levels


def _corpus(case: Path) -> str:
    path = _own_or_shared(case, "corpus.json")
    entries = read_as(list[CorpusEntry], path) if path else []
    return "\n".join(f"#{entry.number} | {entry.title!r}\n{entry.body}\n" for entry in entries)


def _roster(case: Path) -> str:
    path = _own_or_shared(case, "reporter-roster.json")
    roster = read_as(dict[str, str], path) if path else {}
    return "\n".join(f"#{number}: {address}" for number, address in roster.items())


def _own_or_shared(case: Path, name: str) -> Path | None:
    return next((path for path in (case / name, case.parent / name) if path.is_file()), None)
