"""`explain` with no model: what code can see."""

import random
import re

import pytest

import fairtrial
from fairtrial import Case, InputError, Trial, Unavailable, evaluate, explain, score
from fairtrial.core.trace import TraceBuilder
from fairtrial.features.explain.similar import clusters_of, pattern_of, text_of
from tests.support import cli, repositories
from tests.support.failing import TOPICS, bot, cases

pytestmark = pytest.mark.usefixtures("project")


def groups(explanation):
    return {each.name: set(each.cases) for each in explanation.categories}


def ids(numbers):
    return {f"q{n}" for n in numbers}


def test_three_planted_kinds_are_found_among_200_failures():
    numbers = random.Random(1).sample(range(260), 200)
    crashes, gives_up, wrong = numbers[:40], numbers[40:140], numbers[140:]

    def answer(question):
        topic, number = re.search(r"of (.*) in order (\d+)", question).groups()
        if int(number) in crashes:
            raise KeyError(f"{topic}-{number}")
        if int(number) in gives_up:
            opening = "Sorry, I" if int(number) % 3 else "I"
            return f"{opening} could not find anything about {topic} for order {number}."
        return f"ok {int(number) + 1000 * (int(number) in wrong)}"

    evaluate(cases(260), answer, ["exact"])
    result = cli.fairtrial("explain", "--json")
    found = result.json["categories"]
    assert [set(each["cases"]) for each in found] == [ids(gives_up), ids(wrong), ids(crashes)]
    assert "could not find anything about" in found[0]["name"]
    assert found[1]["name"] == "failed exact"
    assert found[2]["name"].startswith("crashed: KeyError")
    # Wilson's interval for 100 of 200, as statsmodels gives it.
    figures = [found[0][key] for key in ("count", "share", "low", "high")]
    assert figures == pytest.approx([100, 0.5, 0.431361, 0.568639], abs=1e-6)
    assert result.code == 0
    assert len(cli.fairtrial("explain").out.splitlines()) < 45


def test_errors_are_told_apart_by_their_class_and_status_but_not_by_their_details():
    def answer(question):
        number = int(re.search(r"\d+", question)[0])
        raise [
            RuntimeError(f"HTTP 404 from /orders/{number}"),
            RuntimeError(f"HTTP 409 from /orders/{number}"),
            ValueError(f"cannot parse '{TOPICS[number % 5]}' as a date"),
            TypeError(f"cannot parse '{TOPICS[number % 5]}' as a date"),
        ][number % 4]

    found = groups(explain(evaluate(cases(40), answer, ["exact"])))
    assert sorted(found.values(), key=min) == sorted(
        (ids(range(start, 40, 4)) for start in range(4)), key=min
    )


def test_an_outage_and_a_metrics_error_are_left_out_and_said_to_be():
    def answer(question):
        if "order 0" in question:
            raise Unavailable("the provider is down")
        return "no"

    @fairtrial.metric(pass_at=1)
    def right(item):
        return 1 / 0 if item["id"] == "q1" else 0

    result = explain(evaluate(cases(6), answer, [right]))
    assert (result.failures, result.undecided) == (4, 2)
    assert "Left out: 2 cases" in str(result)


def test_a_case_counts_once_however_many_of_its_repeats_failed():
    once = explain(evaluate(cases(20), bot(range(6), range(6, 10)), ["exact"]))
    often = explain(evaluate(cases(20), bot(range(6), range(6, 10)), ["exact"], repeats=5))
    assert often.categories == once.categories
    assert {(each.failed_trials, each.trials) for each in often.assignments} == {(5, 5)}


def test_cases_of_one_group_widen_the_interval():
    grouped = [case | {"group": f"g{n // 10}"} for n, case in enumerate(cases(40))]
    widths = []
    for own in (cases(40), grouped):
        first = explain(evaluate(own, bot(range(20), range(20, 40)), ["exact"])).categories[0]
        widths.append(first.high - first.low)
    assert widths[1] > 2 * widths[0]


@pytest.mark.parametrize("known_by", ["gold", "quotation", "reference"])
def test_a_missed_passage_is_told_from_a_wrong_reading_of_it(known_by):
    passages = [
        f"Parcels of kind {n} go by carrier zeta{n} from depot omega{n}." for n in range(30)
    ]
    rows = [
        {"id": f"q{n}", "input": f"Who carries kind {n}?", "reference": f"zeta{n}"}
        | {
            "gold": {"gold": [f"d{n}"]},
            "quotation": {"quotation": f"zeta{n} from depot omega{n}"},
        }.get(known_by, {})
        for n in range(30)
    ]

    def answer(question):
        number = int(re.search(r"\d+", question)[0])
        found = number + 1 if number < 12 else number
        said = f"zeta{found + 50 * (12 <= number < 20)}"
        return {"answer": said, "contexts": [passages[found]], "retrieved": [f"d{found}"]}

    assert groups(explain(evaluate(rows, answer, ["exact"]))) == {
        "the passage was not retrieved": ids(range(12)),
        "failed exact, though the passage was retrieved": ids(range(12, 20)),
    }


def logged(number, outcome, *failing_tools):
    trace = TraceBuilder()
    trace.message("user", f"Help with order {number}")
    for name in failing_tools:
        trace.tool_call(name, {"order": "x"}, result="Error: 503 busy", is_error=True)
    trace.message("assistant", f"Order {number} is done")
    return Trial(case=Case(id=f"q{number}"), trace=trace.build(outcome=outcome))


@pytest.mark.parametrize("metric", ["outcome", {"agent.tool_errors": {"pass_at": None}}])
def test_a_failing_tool_is_blamed_only_if_passing_trials_do_without_it(metric):
    trials = [logged(n, 0, "weather", "refund") for n in range(5)]
    trials += [logged(n, int(n >= 9), "weather") for n in range(5, 20)]
    result = explain(score(trials, [metric]))
    assert list(groups(result).values()) == [ids(range(5)), ids(range(5, 9))]
    assert result.categories[0].name == "the tool refund failed"
    assert result.categories[0].examples[0].step == "s3"


def test_a_classifier_that_always_says_one_class_is_named_for_it():
    rows = [{"input": f"t{n}", "reference": ["billing", "bug", "spam"][n % 3]} for n in range(30)]
    assert list(groups(explain(evaluate(rows, lambda _: "billing", ["exact"])))) == [
        'answered "billing"'
    ]


def test_a_wordy_right_answer_is_told_from_a_wrong_one():
    rows = [{"id": f"q{n}", "input": str(n), "reference": "5"} for n in range(12)]
    answers = ["It is 5.", "5 apples", "about 5", "-5", "15", "5.5"]
    found = groups(explain(evaluate(rows, lambda n: answers[int(n) % 6], ["exact"])))
    assert found["gave the reference, but not exactly"] == ids([0, 1, 2, 6, 7, 8])


def test_answers_with_no_spaces_are_compared_too():
    texts = [
        text_of(f"抱歉，我找不到关于{topic}的信息。", topic) for topic in ("退款", "快递", "发票")
    ]
    assert clusters_of([*texts, text_of("订单已经发货")], 2) == [[0, 1, 2]]
    assert pattern_of(texts) == "抱歉，我找不到关于…的信息。"


def test_each_kind_has_its_paired_change():
    before = evaluate(cases(40), bot(range(18), range(18, 22)), ["exact"])
    after = evaluate(cases(41), bot(range(3), range(18, 23)), ["exact"])
    result = explain(after, against=before)
    (compared,) = result.comparisons
    stale, gave_up = compared.changes
    assert (compared.paired, compared.unpaired) == (40, 1)
    assert (stale.before, stale.after, stale.finding) == (18, 3, "fell")
    # Fifteen cases moved, all one way, and two categories were tested.
    assert stale.p_value == pytest.approx(2 * 2 * 0.5**15)
    assert stale.low < stale.difference == pytest.approx(-15 / 40) and stale.high < 0
    assert (gave_up.before, gave_up.after, gave_up.finding) == (4, 5, "no clear change")
    assert "fell from 18 to 3" in str(result)
    assert result.failures == 8


def test_more_repeats_alone_are_no_rise():
    played = iter(range(10_000))

    def flaky(question):
        return bot(stale=range(40) if next(played) % 4 == 0 else ())(question)

    before = evaluate(cases(40), flaky, ["exact"], concurrency=1)
    after = evaluate(cases(40), flaky, ["exact"], concurrency=1, repeats=4, no_cache=True)
    (change,) = explain(after, against=before).comparisons[0].changes
    assert (change.before, change.after, change.finding) == (10, 10, "no clear change")


def test_variants_are_counted_apart_and_compared_with_the_first():
    run = evaluate(cases(20), metrics=["exact"], variants={"old": bot(range(9)), "new": bot([0])})
    result = explain(run)
    assert result.categories[0].by_variant == {"old": 9, "new": 1}
    assert (result.comparisons[0].baseline, result.comparisons[0].changes[0].after) == ("old", 1)
    assert explain(f"{run.id}:new").failures == 1


def test_a_bases_failures_are_compared_with_and_not_counted(project):
    files = repositories.suite("{function: 'app.py:answer'}")
    repositories.commit(project, files | {"app.py": repositories.saying("No idea")})
    cli.write(project, {"app.py": repositories.saying("WORD0")})
    repositories.run()
    result = explain()
    assert (result.failures, list(groups(result))) == (2, ["failed exact"])
    changes = {each.name: (each.before, each.after) for each in result.comparisons[0].changes}
    assert changes == {'answered "No idea"': (3, 0), "failed exact": (0, 2)}
    assert "From base to now, on 3 cases" in str(result)


def test_one_metric_can_be_explained_even_if_it_has_no_pass_mark():
    def polite(item):
        return 0.5 if "Sorry" in item["answer"] else 1.0

    run = evaluate(cases(9), bot([0], [1, 2]), ["exact", {polite: {"pass_at": None}}, "latency"])
    assert groups(explain(run, metric="polite")) == {"failed polite": ids([1, 2])}
    with pytest.raises(InputError, match="latency has no pass mark"):
        explain(run, metric="latency")


def test_a_run_with_no_failures_says_so():
    result = explain(evaluate(cases(3), bot(), ["exact"]))
    assert result.categories == ()
    assert str(result).endswith("In short: no case failed.")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["nosuch"], 'no run "nosuch"'),
        (["latest:new"], 'no variant "new"'),
        (["--metric", "exat"], 'Did you mean "exact"'),
        (["--against", "latest"], "compared with itself"),
        (["--ask", "Did it?"], "--ask needs a judge"),
        (["--ask", " "], "question is empty"),
        (["--labels", "x.csv"], "only a judge assigns"),
        (["--max-cost", "-1"], "amount in dollars"),
        (["-o", "x.html"], ".json or .md"),
        (["."], "logs have no scores"),
    ],
)
def test_bad_input_is_named(arguments, problem):
    evaluate(cases(3), bot([0]), ["exact"])
    result = cli.fairtrial("explain", *arguments)
    assert (result.code, problem in result.err) == (2, True), result.err
