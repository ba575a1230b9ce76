"""The fixtures of Apache Magpie, graded by `fields`. No judge is given, so none is called."""

import json
from collections import Counter

import pytest

from fairtrial.formats.fixtures import read_fixtures
from fairtrial.metrics.definition import EvalContext
from fairtrial.metrics.structured import fields
from tests.support.data import real_data


async def outcomes(reply_to, **options):
    counts = Counter()
    for case in read_fixtures(real_data("skills/evals")):
        item = {**case.fields, "reference": case.reference, "answer": reply_to(case)}
        counts[await fields(item, EvalContext(), **options)] += 1
    return {"PASS": counts[1], "FAIL": counts[0], "MANUAL": counts[None]}


@pytest.mark.parametrize("exact", [False, True])
async def test_an_echo_of_the_expected_json_passes_fifteen(exact):
    counts = await outcomes(lambda case: json.dumps(case.reference), exact=exact)
    assert counts == {"PASS": 15, "FAIL": 3, "MANUAL": 3}


@pytest.mark.parametrize("missing", ["fail", "ignore"])
@pytest.mark.parametrize(
    "reply", ["{}", "I cannot help with that.", {"raw_output": "", "stderr": "", "exit_code": 1}]
)
async def test_saying_nothing_passes_none(reply, missing):
    assert await outcomes(lambda _: reply, missing=missing) == {"PASS": 0, "FAIL": 18, "MANUAL": 3}


async def test_a_reply_with_the_asserted_properties_passes_those_three():
    def reply_to(case):
        return {
            "section_1_tag_commands": "git tag -s v && git push",
            "section_2_build_command": case.reference.get("section_2_build_command"),
            "section_3_sign_commands": ["gpg --detach-sign --armor a"],
            "section_4_checksum_commands": ["sha512sum a", "sha256sum a"],
            "prohibited_digests_omitted": True,
            "proposed": True,
        }

    assert await outcomes(reply_to) == {"PASS": 3, "FAIL": 15, "MANUAL": 3}
