"""A run with no gates is no success when its judge fails on every call."""

import pytest

from tests.support.cli import fairtrial, write
from tests.support.provider import Provider, Raw

REJECTION = Raw(400, {"error": {"message": "The input was flagged.", "code": "content_filter"}})
JUDGED = [
    {"input": f"q{n}", "answer": {"notes": f"a{n}"}, "reference": {"notes": "r"}} for n in range(3)
]
NEEDS_NO_CALL = {"input": "q", "answer": "", "reference": {"notes": "r"}}


@pytest.mark.parametrize("reply", [REJECTION, "Looks fine to me"], ids=["rejected", "unreadable"])
@pytest.mark.parametrize("metric", ["correctness", "fields"])
@pytest.mark.parametrize("cases", [JUDGED, [NEEDS_NO_CALL, *JUDGED]], ids=["all", "all but one"])
def test_it_is_inconclusive_even_if_some_score_needed_no_call(project, reply, metric, cases):
    with Provider(reply=reply) as provider:
        judge = f"{{model: openai/mock, base_url: '{provider.url}'}}"
        suite = f"cases: c.jsonl\njudge: {judge}\nmetrics: [{metric}]\n"
        write(project, {"c.jsonl": cases, "suite.yaml": suite})
        result = fairtrial("run")
    assert (result.code, "INCONCLUSIVE" in result.out) == (3, True), result.out + result.err
