"""`classification` equals scikit-learn, and its figures hold in gates and comparisons."""

import csv
import itertools
import json
import random
import re
import xml.etree.ElementTree as ElementTree
from collections import Counter

import pytest
from sklearn import metrics as sklearn

from fairtrial import Suite, compare, evaluate, run_suite
from fairtrial.core.errors import InputError, Unavailable
from fairtrial.stats.classes import swap_test
from tests.support.browser import viewer
from tests.support.cli import fairtrial, write
from tests.support.repositories import commit
from tests.support.suites import write_suite
from tests.viewer.conftest import Client

pytestmark = pytest.mark.usefixtures("project")

MACRO = "classification.macro_f1"
TICKETS = ["billing"] * 16 + ["Tech Support"] * 7 + ["refund"] * 7
APP = """
    TICKETS = ["billing"] * 16 + ["Tech Support"] * 7 + ["refund"] * 7
    def route(text, lost=()):
        own = TICKETS[int(text)]
        return "billing" if own in lost else own
"""


def cases_of(references, **fields):
    return [
        {"id": f"c{n}", "input": str(n), "reference": reference, **fields}
        for n, reference in enumerate(references)
    ]


def saying(answers):
    def answer(text):
        said = answers[int(text)]
        if isinstance(said, Exception):
            raise said
        return said

    return answer


def classifier(run, variant="default"):
    return run.report.classification["classification"].variants[variant]


def two(references, before, after, *gates, **keys):
    variants = {"old": saying(before), "new": saying(after)}
    cases = cases_of(references)
    return run_suite(
        Suite(cases=cases, variants=variants, metrics=["classification"], gates=gates, **keys)
    )


def macro_f1(references, answers):
    return sklearn.f1_score(references, answers, labels=sorted(set(references)), average="macro")


def losing(name, instead="billing"):
    return [instead if own == name else own for own in TICKETS]


@pytest.mark.parametrize(("classes", "count"), [(2, 15), (4, 60), (12, 90)])
def test_every_figure_equals_scikit_learn(classes, count):
    draw, names = random.Random(classes), [f"class{n}" for n in range(classes)]
    references = draw.choices(names, range(1, classes + 1), k=count)
    answers = [own if draw.random() < 0.5 else draw.choice([*names, "hm"]) for own in references]
    labels = sorted(set(references))

    own = classifier(evaluate(cases_of(references), saying(answers), ["classification"]))

    assert own.accuracy.value == pytest.approx(sklearn.accuracy_score(references, answers))
    assert own.macro_f1.value == pytest.approx(macro_f1(references, answers))
    assert own.macro_f1.low < own.macro_f1.value < own.macro_f1.high
    expected = sklearn.precision_recall_fscore_support(
        references, answers, labels=labels, zero_division=0
    )
    for name, *figures in zip(labels, *expected, strict=True):
        each = own.classes[name]
        precision = each.precision.value if each.precision else 0
        assert [precision, each.recall.value, each.f1, each.cases] == pytest.approx(figures)
    matrix = [[own.confusion[row].get(column, 0) for column in labels] for row in labels]
    assert matrix == sklearn.confusion_matrix(references, answers, labels=labels).tolist()
    assert sum(own.no_class.values()) == sum(answer not in labels for answer in answers)


def test_every_format_shows_that_a_classifier_never_finds_two_classes(project):
    references = ["billing"] * 18 + ["<b>tech</b>", "refund"]
    write(project, {"app.py": "def route(text):\n    return 'billing'"})
    target = {"function": "app.py:route"}
    write_suite(project, cases_of(references), target=target, metrics=["classification"])

    shown = fairtrial("run", *(f"--output=r.{kind}" for kind in ("md", "html", "xml", "csv")))

    assert "accuracy 0.900" in shown.out
    with viewer(project / ".fairtrial") as address:
        page = Client(address).get("/runs/" + fairtrial("show", "--json").json["run"]).html
    for text in (
        shown.out,
        *((project / f"r.{kind}").read_text() for kind in ("md", "html")),
        page,
    ):
        assert "macro F1 0.316" in text
        assert "Confusion matrix" in text
        assert "Never found:" in text
    assert "<b>tech</b>" not in page
    properties = ElementTree.parse("r.xml").iter("property")
    assert {each.get("name"): each.get("value") for each in properties}[
        "classification.recall.refund.value"
    ] == "0.0"
    rows = {row["metric"]: row for row in csv.DictReader((project / "r.csv").open())}
    assert float(rows[MACRO]["value"]) == pytest.approx(36 / 38 / 3)
    assert rows["classification.precision.refund"]["value"] == ""


@pytest.mark.parametrize(
    ("reference", "answer", "is_right"),
    [
        ("Tech Support", " **tech_support**.\n", True),
        (1, "1.0", True),
        ("0", 0, True),
        ("TRUE", True, True),
        ("no", False, True),
        (False, "Yes", False),
        (["billing"], '"Billing"', True),
        ("C++", "C", False),
        ("A-", "A", False),
        ("-1", 1, False),
        ("1.10", "1.1", False),
        ("billing", "not billing", False),
    ],
)
def test_labels_are_read_as_people_type_them(reference, answer, is_right):
    run = evaluate(cases_of([reference]), saying([answer]), ["classification"])

    assert run.metrics["classification"].value == is_right
    assert classifier(run).macro_f1.value == is_right


def test_references_that_are_spelt_differently_are_one_class_and_the_run_says_so():
    run = evaluate(cases_of(["Refund", "refund ", "tech"]), lambda _: "refund", ["classification"])

    assert classifier(run).confusion == {"Refund": {"Refund": 2}, "tech": {"Refund": 1}}
    assert '"Refund" or "refund" as one class' in run.report.notices[0]


def test_a_field_is_read_from_the_answer_and_never_from_the_case():
    answers = ['```json\n{"label": "a"}\n```', {"label": "b"}, "b"]
    cases = [case | {"label": case["reference"]} for case in cases_of("abb")]

    run = evaluate(cases, saying(answers), [{"classification": {"field": "label"}}])

    assert classifier(run).confusion == {"a": {"a": 1}, "b": {"b": 1}}


def test_each_turn_is_counted_by_its_own_reference():
    turns = [{"say": "a", "reference": "a"}, {"say": "a", "reference": "b"}]

    report = evaluate([{"turns": turns}], lambda _: "a", ["classification"]).report

    first, last = (
        report.classification[name].variants["default"].classes
        for name in ("turn1.classification", "classification")
    )
    assert (first["a"].f1, last["b"].f1, list(last)) == (1, 0, ["b"])


def test_a_class_whose_cases_are_left_out_is_named():
    run = evaluate(cases_of(TICKETS), saying(TICKETS), ["classification"], limit=16)

    assert "Not in macro F1: refund, Tech Support" in str(run)


def test_an_answer_that_holds_a_secret_is_stored_without_it(project, monkeypatch, forget_secrets):
    secret = "sk-Abc123Def456Ghi789Jkl012"
    monkeypatch.setenv("ROUTER_API_KEY", secret)

    run = evaluate(cases_of("ab"), saying([secret, "x" * 190 + secret]), ["classification"])

    stored = b"".join(file.read_bytes() for file in project.rglob("*") if file.is_file())
    assert secret[:10].lower() not in (stored.decode("latin-1") + str(run.to_dict())).lower()


def test_a_crash_is_a_miss_and_an_outage_is_left_out():
    answers = ["a", RuntimeError("boom"), "b", Unavailable("down"), "Sorry!", "a"]

    own = classifier(evaluate(cases_of([*"aabbb", ""]), saying(answers), ["classification"]))

    assert own.macro_f1.value == pytest.approx(macro_f1([*"aabb"], [*"a?b?"]))
    assert (own.no_class, own.strays, own.unknown) == ({"a": 1, "b": 1}, {"Sorry!": 1}, 1)


def test_repeats_and_copies_in_a_group_do_not_narrow_the_interval():
    answers = losing("refund")
    once = classifier(evaluate(cases_of(TICKETS), saying(answers), ["classification"]))
    repeated = evaluate(cases_of(TICKETS), saying(answers), ["classification"], repeats=3)
    copies = [case | {"group": f"g{n % 30}"} for n, case in enumerate(cases_of(TICKETS * 3))]
    grouped = evaluate(copies, saying(answers * 3), ["classification"])

    for run in (repeated, grouped):
        assert dict(classifier(run).macro_f1) == pytest.approx(dict(once.macro_f1))
    assert classifier(repeated).confusion["refund"] == {"billing": 21}


@pytest.mark.parametrize(
    ("references", "listing", "gate", "problem"),
    [
        (TICKETS, {}, {"metric": "classification.recall.refnud"}, 'Did you mean "refund"'),
        (TICKETS, {}, {"metric": "classification.macro"}, "It can read classification, which"),
        (TICKETS, {}, {"metric": MACRO, "percentile": 95}, "has no percentile"),
        ("ab", {"classes": [*"abc"]}, {"metric": "classification.recall.c"}, "no case is in"),
        (["tech", "tehc"], {"classes": ["tech", "b"]}, {"metric": MACRO}, "not among the `cl"),
        ([["a", "b"]], {}, {"metric": MACRO}, "needs one class"),
    ],
)
def test_bad_input_is_refused_before_any_call(references, listing, gate, problem):
    calls, metrics = [], [{"classification": listing}]

    with pytest.raises(InputError, match=problem):
        evaluate(cases_of(references), calls.append, metrics, gates=[gate | {"min": 0.5}])

    assert calls == []


def test_limits_read_macro_f1_and_a_classs_recall():
    value = macro_f1(TICKETS, losing("refund"))
    gates = [
        {"metric": MACRO, "min": value - 0.001},
        {"metric": MACRO, "min": value + 0.001},
        {"metric": MACRO, "max": value - 0.001},
        {"metric": MACRO, "min": value - 0.001, "confidence": 0.95},
        {"metric": "classification.recall.tech_support", "min": 1},
        {"metric": "classification.recall.refund", "min": 0.1},
    ]

    run = evaluate(cases_of(TICKETS), saying(losing("refund")), ["classification"], gates=gates)

    verdicts = [gate.verdict for gate in run.report.gates]
    assert verdicts == ["pass", "fail", "fail", "inconclusive", "pass", "fail"]


def test_an_unscored_trial_cannot_pass_a_limit_that_some_answer_would_fail():
    worst = min(macro_f1(TICKETS, [*TICKETS[:-1], said]) for said in TICKETS)
    gates = [{"metric": MACRO, "min": limit} for limit in (worst + 0.001, worst - 0.02)]
    answers = [*TICKETS[:-1], Unavailable("down")]

    run = evaluate(cases_of(TICKETS), saying(answers), ["classification"], gates=gates)

    assert [gate.verdict for gate in run.report.gates] == ["inconclusive", "pass"]


def test_an_unchanged_steady_classifier_passes_in_the_rounds_that_the_manual_gives():
    references = ["a"] * 90 + ["b"] * 5 + ["c"] * 5

    run = two(references, references, references, {"metric": MACRO, "max_drop": 0.05})

    assert (run.verdict, run.report.rounds.played) == ("pass", 6)


def test_an_imperfect_one_passes_too_and_too_few_rounds_are_told_beforehand():
    answers = ["refund", *TICKETS[1:-2], "billing", "hm"]
    gates = [{"metric": MACRO, "max_drop": "10%"}]

    assert two(TICKETS, answers, answers, *gates).verdict == "pass"
    gates = [{"metric": "classification.recall.refund", "max_drop": 0.05}]
    assert (
        "With 7 cases and 2 rounds"
        in two(TICKETS, answers, answers, *gates, rounds=2).report.notices[0]
    )


@pytest.mark.parametrize("about", ["suite", "population"])
def test_a_lost_class_fails_by_the_exact_change(about):
    references, answers = TICKETS * 4, losing("refund") * 4

    run = two(references, references, answers, {"metric": MACRO, "max_drop": 0.05, "about": about})

    outcome = run.report.gates[0].variants["new"]
    assert outcome.verdict == "fail"
    assert outcome.change == pytest.approx(macro_f1(references, answers) - 1)


@pytest.mark.parametrize("about", ["suite", "population"])
def test_a_class_that_was_never_scored_cannot_pass_a_drop(about):
    gate = {"metric": MACRO, "max_drop": 0.2, "about": about}
    answers = losing("refund", Unavailable("down"))

    assert two(TICKETS, TICKETS, TICKETS, gate).verdict == "pass"
    assert two(TICKETS, TICKETS, answers, gate).verdict == "inconclusive"


@pytest.mark.parametrize("name", ["main", "baseline.json"])
def test_a_promoted_baseline_keeps_what_macro_f1_needs(project, name):
    def run(lost, *flags, cases=TICKETS):
        gates = [{"metric": MACRO, "max_drop": 0.1, "baseline": name}]
        target = {"function": "app.py:route", "params": {"lost": lost}}
        write_suite(
            project, cases_of(cases), target=target, metrics=["classification"], gates=gates
        )
        return fairtrial("run", "--json", "--rounds", 6, *flags).json

    write(project, {"app.py": APP})
    run(["refund"], "--promote", name)

    assert run(["refund"])["verdict"] == "pass"
    worse = run(["refund", "Tech Support"])
    change = macro_f1(TICKETS, ["billing"] * 30) - macro_f1(TICKETS, losing("refund"))
    assert worse["verdict"] == "fail"
    assert worse["gates"][0]["variants"]["default"]["change"] == pytest.approx(change)
    # With the cases of Tech Support gone from the suite, their loss must not pass.
    assert run(["refund", "Tech Support"], cases=TICKETS[:16])["verdict"] == "inconclusive"


def test_a_gate_reads_a_recall_against_the_base(project):
    gates = [{"metric": "classification.recall.refund", "max_drop": 0.2}]
    target = {"function": "app.py:route"}
    write_suite(project, cases_of(TICKETS), target=target, metrics=["classification"], gates=gates)
    commit(project, {"app.py": APP})
    write(project, {"app.py": APP.replace("lost=()", "lost=('refund',)")})

    result = fairtrial("run", "--base", "main")

    assert result.code == 1
    assert "on these 7 cases, classification.recall.refund is worse, by about 1.000" in result.out


def test_two_runs_are_compared_on_each_figure_even_after_a_class_is_added(project):
    old = evaluate(cases_of(TICKETS * 2), saying(TICKETS * 2), ["classification"])
    answers = [*losing("refund") * 2, "legal"]
    new = evaluate(cases_of([*TICKETS * 2, "legal"]), saying(answers), ["classification"])

    compared = compare(old, new)

    assert compared[MACRO].value == pytest.approx(macro_f1(TICKETS, losing("refund")))
    assert compared[MACRO].finding == compared["classification.recall.refund"].finding == "worse"
    assert compared["classification.recall.billing"].difference == 0
    with viewer(old.store) as address:
        for row in range(len(compared.comparisons)):
            page = Client(address).get("/compare", baseline=old.id, variant=new.id, row=row)
            assert (page.status, MACRO in page.text) == (200, True)


def test_many_classes_are_drawn_by_their_confusions_and_their_largest_moves():
    references = [f"k{n}" for n in range(12)]

    text = str(two(references, references, [*references[:-1], "k0"]))

    assert re.search(r"^k11 +k0 +1$", text, re.MULTILINE)
    assert "classification.recall.k11" in text
    assert "the recalls of 4 more classes" in text


def test_the_swap_test_is_near_the_count_over_every_swap():
    references, before, after = "aaaabbbcc", "aaabbbbca", "abbbbacac"
    seen = abs(macro_f1([*references], [*after]) - macro_f1([*references], [*before]))
    differing = [n for n, pair in enumerate(zip(before, after, strict=True)) if len(set(pair)) > 1]
    as_far = []
    for swaps in itertools.product((0, 1), repeat=len(differing)):
        one, other = [*before], [*after]
        for n in itertools.compress(differing, swaps):
            one[n], other[n] = other[n], one[n]
        as_far.append(
            abs(macro_f1([*references], one) - macro_f1([*references], other)) > seen - 1e-9
        )

    pairs = Counter(
        (((own, was, 1),), ((own, now, 1),))
        for own, was, now in zip(references, before, after, strict=True)
    )

    assert swap_test(pairs) == pytest.approx(sum(as_far) / len(as_far), abs=0.02)


def test_a_baseline_file_holds_no_answer_that_names_no_class(project):
    evaluate(cases_of("ab"), saying(["b", "a private remark"]), ["classification"])

    fairtrial("compare", "latest", "--promote", "baseline.json")

    text = (project / "baseline.json").read_text()
    assert "private" not in text
    assert json.loads(text)["cases"]["c0"]["values"]["default"]["classification"]["classes"] == [
        "a",
        {"b": 1},
    ]


def test_logged_repeats_of_two_classes_are_refused_but_not_those_of_two_spellings(project):
    def run(reference):
        rows = [{"id": "a", "answer": "cat", "reference": each} for each in ("cat", reference)]
        suite = "traces: {path: log.jsonl, fields: {answer: answer}}\nmetrics: [classification]"
        write(project, {"log.jsonl": rows, "suite.yaml": suite})
        return fairtrial("run")

    refused = run("dog")
    assert refused.code == 2
    assert 'the id "a" differ in their reference' in refused.err
    assert run("Cat").code == 0
