"""What `--dry-run` counts, against what a scripted judge is then asked."""

import pytest

from tests.support.cli import fairtrial, write
from tests.support.provider import Provider
from tests.support.rivals import for_provider, takes_their_word


@pytest.mark.parametrize(
    ("metric", "variants", "calls_a_case"),
    [
        ("pairwise", 1, 0),
        ("pairwise", 2, 2),
        ("pairwise", 3, 6),
        ("pairwise", 4, 12),
        ("comparative", 1, 0),
        ("comparative", 3, 3),
    ],
)
def test_a_dry_run_counts_the_calls_of_judging_side_by_side(
    project, metric, variants, calls_a_case
):
    listed = ", ".join(f"v{n}: {{answers: {n}.jsonl}}" for n in range(variants))
    for n in range(variants):
        write(project, {f"{n}.jsonl": [{"id": case, "answer": f"answer {n}"} for case in "ab"]})
    with Provider(reply=for_provider(takes_their_word)) as provider:
        suite = f"""
            cases: [{{id: a, input: one}}, {{id: b, input: two}}]
            variants: {{{listed}}}
            judge: {{model: openai/mock, base_url: "{provider.url}", samples: 3}}
            metrics: [{metric}]
        """
        write(project, {"suite.yaml": suite})
        forecast = fairtrial("run", "--dry-run", "--json").json
        fairtrial("run")
        assert forecast["judge_calls"] == len(provider.requests) == 2 * 3 * calls_a_case
