import pytest

from fairtrial import evaluate
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.trace import Trace


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>Could be Nice. No.</think>Lyon", "Could be Nice. No.", "Lyon"),
        ("\n<THINKING>\nNice?\n</THINKING>\n\nLyon", "Nice?", "Lyon"),
        ("Could be Nice. No.</think>Lyon", "Could be Nice. No.", "Lyon"),
        ("Nice? No. </think> Lyon", "Nice? No.", "Lyon"),
        ("```py\nnice()\n```\n</think>\nLyon", "```py\nnice()\n```", "Lyon"),
        ("Nice?</think>Nancy?</think>Lyon", "Nice?\n\nNancy?", "Lyon"),
        ("<think>Nice?</think><reasoning>Nancy?</reasoning>Lyon", "Nice?\n\nNancy?", "Lyon"),
        ("Well.\n<think>Nice?</think>Lyon", "Nice?", "Well.\nLyon"),
        ("<think>Could be Nice, or", "Could be Nice, or", ""),
        ("<think></think>Lyon", "", "Lyon"),
        ("<think>Nice?</think>Write `</think>`.", "Nice?", "Write `</think>`."),
        ("[THINK]Nice?[/THINK]Lyon", "Nice?", "Lyon"),
        ("◁think▷Nice?◁/think▷Lyon", "Nice?", "Lyon"),
        (
            "<|channel|>analysis<|message|>Nice?<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Lyon",
            "Nice?",
            "Lyon",
        ),
    ],
)
def test_reasoning_is_split_from_the_answer(text, reasoning, answer):
    assert split_reasoning(text) == (reasoning, answer)
    assert split_reasoning(answer) == ("", answer)


@pytest.mark.parametrize(
    "text",
    [
        " 3 < 4 [1] ",
        "Models write `<think>` first, and `</think>` last.",
        "The <think> tag opens it, and the </think> tag closes it.",
        "Like this:\n```\n<think>\nHm.\n</think>\n```",
        '{"raw": "Hm.</think>Lyon"}',
        "<review><reasoning>Clear.</reasoning><score>4</score></review>",
    ],
)
def test_an_answer_that_holds_no_reasoning_is_left_whole(text):
    assert split_reasoning(text) == ("", text)


@pytest.mark.parametrize("text", ["<think>Could be Nice. No.</think>Lyon", "Nice. No.</think>Lyon"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_what_is_only_in_the_reasoning_scores_nothing(project, text, is_stored):
    cases = [{"input": city, "reference": city} for city in ("Nice", "Lyon")]
    if is_stored:
        run = evaluate([case | {"answer": text} for case in cases], None, ["includes"])
    else:
        run = evaluate(cases, lambda _: text, ["includes"])
    assert [trial.scores["includes"].value for trial in run.trials()] == [0, 1]


def test_a_trace_that_was_stored_with_its_reasoning_has_the_same_answer():
    said = '{"id": "s1", "kind": "message", "role": "assistant", "text": "Nice?</think>Lyon"}'
    assert Trace.from_json(f'{{"steps": [{said}]}}').answer == "Lyon"
