"""Systems whose scores are given, and the public per-item results replayed as such systems."""

import csv
import json

from fairtrial import evaluate, metric
from fairtrial.metrics import pending
from tests.support.data import real_data

MIXTRAL, GPT_4 = "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview"


def told(item):
    """The answer is the score; "error" raises, "pending" waits, and "n/a" does not apply."""
    answer = item["answer"]
    if answer == "error":
        raise RuntimeError("the judge broke")
    return pending("for a person") if answer == "pending" else None if answer == "n/a" else answer


@metric(range=(0, None), higher_is_better=False, pass_at=None)
def spent(item):
    return told(item)


def replaying(values, calls=None):
    """A target that answers the case numbered i with `values[i]`."""

    async def answer(number):
        if calls is not None:
            calls.append(int(number))
        return values[int(number)]

    return {"function": answer}


def numbered(count, extra=lambda number: {}):
    return [{"id": f"c{number}", "input": str(number), **extra(number)} for number in range(count)]


def replay(systems, *, scorer=told, cases=None, calls=None, **settings):
    """Run each system's values as a variant."""
    variants = {name: replaying(values, calls) for name, values in systems.items()}
    cases = cases or numbered(len(next(iter(systems.values()))))
    return evaluate(cases, variants=variants, metrics=[scorer], **settings)


def pairs(wins=0, losses=0, ties=0):
    """Two pass/fail systems, `old` and `new`."""
    return {
        "old": [0] * wins + [1] * losses + [1] * ties,
        "new": [1] * wins + [0] * losses + [1] * ties,
    }


def routellm(name):
    with real_data(f"results/{name}").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {model: [int(row[model] == "True") for row in rows] for model in (MIXTRAL, GPT_4)}


def gsm8k_systems(*names):
    text = real_data("qa/gsm8k_example_model_solutions.jsonl").read_text(encoding="utf-8")
    rows = [json.loads(line) for line in text.splitlines()]
    return {name: [int(row[name]["is_correct"]) for row in rows] for name in names}
