import openai
import pytest

from fairtrial import evaluate
from fairtrial.analysis.setups import recurring_diff
from tests.support.cli import fairtrial
from tests.support.provider_fixtures import provider  # noqa: F401
from tests.support.suites import sums


def edits(cases):
    return [line for line in recurring_diff(cases).splitlines()[2:] if line[:1] in ("-", "+")]


def for_cases(before, after, count=6):
    return [(before.format(n=n, m=n + 50), after.format(n=n, m=n + 50)) for n in range(count)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Be brief.\nPage {n}", "Be brief.\nPage {n}", []),
        ("Be brief.\nAt 10:{n}\nPage {n}", "Be brief.\nAt 10:{m}\nPage {m}", []),
        ("Be brief.\nPage {n}", "Be kind.\nPage {m}", ["-Be brief.", "+Be kind."]),
        ("Page {n}", "Cite it.\nPage {m}", ["+Cite it."]),
        ("Be brief. Page {n}", "Be kind. Page {m}", ["-Be brief. Page …", "+Be kind. Page …"]),
        ("One.\nTwo.\nThree.", "Two.\nThree.\nOne.", ["-One.", "+One."]),
        ("", "Be brief.", ["+Be brief."]),
    ],
)
def test_only_what_changes_in_every_case_is_a_change_of_the_prompt(before, after, expected):
    assert edits(for_cases(before, after)) == expected


def test_passages_that_change_places_among_cases_are_no_change():
    assert edits([("Page A", "Page B")] * 2 + [("Page B", "Page A")] * 3) == []


def test_an_edit_of_each_prompt_that_a_router_chooses_is_found():
    cases = for_cases("Sell.", "Sell.") + for_cases("Refund.", "Refuse.", 2)

    assert edits(cases + for_cases("Fix.", "Mend.", 2)) == [
        "-Refund.",
        "+Refuse.",
        "-Fix.",
        "+Mend.",
    ]


def test_a_comparison_shows_the_captured_prompt_model_and_parameters(project, provider):  # noqa: F811
    def answer(question, system, model, temperature):
        messages = [{"role": "system", "content": f"{system}\nThe user asks {question}"}]
        messages.append({"role": "user", "content": question})
        reply = client.chat.completions.create(
            model=model, messages=messages, temperature=temperature, max_tokens=9
        )
        return reply.choices[0].message.content

    old = {"system": "Add.", "model": "small", "temperature": 0}
    new = {"system": "Add [b]well[/b].", "model": "large", "temperature": 0.5}
    variants = {"old": old, "same": old, "new": new}
    with openai.OpenAI(base_url=provider.url, api_key="k") as client:
        variants = {name: {"function": answer, "params": own} for name, own in variants.items()}
        evaluate(sums(3), variants=variants, metrics=["exact"])
    fairtrial("compare", "latest:old", "--promote", "main")

    for command in (["show", "latest"], ["compare", "latest"], ["compare", "main", "latest:new"]):
        found = fairtrial(*command, "--json").json["setups"]
        assert {each["variant"].rpartition(":")[2] for each in found} == {"new"}
        assert [each["diff"].splitlines()[3:] for each in found] == [
            ["-small", "+large"],
            [" max_tokens: 9", "-temperature: 0", "+temperature: 0.5"],
            ["-Add.", "+Add [b]well[/b].", " The user asks 0 + 1"],
        ]
        assert "Add [b]well[/b]." in fairtrial(*command).out
