"""Small suites for the loopback provider, which answers "A + B" with the sum."""

import json

from tests.support.cli import write

RIGHT = {"reason": "it is there", "contains_answer": 1.0, "addresses_question": 1.0}


def sums(count):
    return [{"id": f"q{n}", "input": f"{n} + 1", "reference": str(n + 1)} for n in range(count)]


def write_suite(folder, rows, **keys):
    """`suite.yaml` and its `cases.jsonl`. The metric is `exact` unless others are given."""
    suite = {"name": "sums", "cases": "cases.jsonl", "metrics": ["exact"], **keys}
    write(folder, {"cases.jsonl": rows, "suite.yaml": json.dumps(suite, indent=1)})
