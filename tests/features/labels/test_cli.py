import csv
import io

import pytest

from fairtrial.store.labels import labels_of
from tests.support.cli import fairtrial, write
from tests.support.labelled import answers, judged, read_csv, run_of, stored, write_csv

pytestmark = pytest.mark.usefixtures("project")

VARIANTS = {"terse": lambda text: "no", "chatty": lambda text: f"about {text}"}


def filled(label, *flags):
    assert fairtrial("labels", *flags, "-o", "sheet.csv").code == 0
    return [row | {"label": label(row)} for row in read_csv("sheet.csv")]


def imported(rows, *flags, **form):
    write_csv("filled.csv", rows, **form)
    return fairtrial("labels", "--import", "filled.csv", *flags)


def exported():
    return list(csv.DictReader(io.StringIO(fairtrial("labels").out, newline="")))


def test_a_sample_is_blind_and_its_labels_correct_each_variant():
    run_of(answers(40), variants=VARIANTS)
    rows = filled(lambda row: "Fail" if row["answer"] == "no" else "pass ", "--sample", 12)
    assert list(rows[0]) == [
        "item",
        "instructions",
        "input",
        "reference",
        "answer",
        "label",
        "note",
    ]
    assert "terse" not in str(rows)

    corrections = imported(rows, "--json").json["corrections"]
    figures = {c["variant"]: (c["raw"], c["corrected"]["value"]) for c in corrections}
    assert figures == {"terse": (1, 0), "chatty": (1, 1)}
    assert {row["random"] for row in exported()} == {"true"}
    assert "corrected by labels" in fairtrial("labels", "--summary").out


@pytest.mark.parametrize(
    "form", [{"delimiter": ";"}, {"encoding": "utf-16"}, {"quoting": csv.QUOTE_ALL}]
)
def test_a_sheet_may_be_sorted_and_saved_by_a_spreadsheet(form):
    run_of(answers(12))
    rows = filled(lambda _: "4", "--sample", 10, "--kind", "scale")
    (correction,) = imported(rows[::-1], "--json", **form).json["corrections"]
    assert correction["corrected"]["value"] == 0.75


def test_an_export_imports_again_without_doubling_or_losing_anything():
    cases = [{"id": "-x", "input": "=1+1", "answer": "@SUM(A1)"}]
    run_of(cases, ["human"])
    imported([{"case": "-x", "label": "yes", "note": "=HYPERLINK(1)"}], "--labeller", "+ann")
    (row,) = exported()
    assert [row[name] for name in ("case", "labeller", "note", "input", "answer", "random")] == [
        *("'-x", "'+ann", "'=HYPERLINK(1)", "'=1+1", "'@SUM(A1)", "false")
    ]
    assert "Stored 0 labels; 1 were there" in imported([row]).err
    assert fairtrial("show", "--json").json["variants"]["default"]["trials"]["passed"] == 1


def test_labellers_agreement_is_a_worked_kappa():
    """They share 4 passes and 3 fails of 10; chance gives 0.5, so kappa is 0.2 ÷ 0.5."""
    run_of(answers(10))
    for name, labels in {"ann": "1111100000", "bo": "1111011000"}.items():
        rows = [{"id": f"q{index}", "label": label} for index, label in enumerate(labels)]
        summary = imported(rows, "--labeller", name, "--json").json
    (pair,) = summary["agreement"]
    assert pair["labellers"] == ["ann", "bo"]
    assert pair["agreement"]["agreed"]["count"] == 7
    assert pair["agreement"]["kappa"]["value"] == pytest.approx(0.4)


def test_blind_ab_labels_are_credited_to_the_right_variant():
    run_of(answers(12), variants=VARIANTS)
    rows = filled(
        lambda row: "b" if row["answer_a"] == "no" else "A", "--sample", 12, "--kind", "ab"
    )
    rows[0]["label"] = "tie"
    (result,) = imported(rows, "--json").json["preferences"]
    assert [result[key] for key in ("variant", "wins", "ties", "losses")] == ["terse", 0, 1, 11]
    assert "Stored 0 labels" in imported(exported()).err


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("case,variant,label\nq0,terse,1\nq1,terse,maybe", 'l.csv:3: "maybe" is not a label'),
        ("case,variant,label\nq0,terse,4", "outside the metric's range"),
        ("case,variant,label\nq00,terse,1", 'Did you mean "q0"'),
        ("case,label\nq0,1", "which variant"),
        ("case,variant,label\nq0,ters,1", "no trace"),
        ("case,variant,label\nq0,terse,1\nq0,terse,0", "another label at l.csv:2"),
        ("case,variant,lable\nq0,terse,1", 'no "label" column'),
        ("case,variant,label\nq0,terse,", "no row has a label"),
        ("case,variant,metric,label\nq0,terse,judgd,1", 'Did you mean "judged"'),
        ("item,label\nabc123:q1:1,pass", "this sample is of run abc123"),
    ],
)
def test_a_faulty_file_is_located_and_stores_nothing(project, text, problem):
    run_of(answers(2), variants=VARIANTS)
    write(project, {"l.csv": text})
    result = fairtrial("labels", "--import", "l.csv")
    assert (result.code, problem in result.err) == (2, True), result.err
    with stored() as run:
        assert labels_of(run) == []


def test_a_new_sample_never_overwrites_a_sheet():
    run_of(answers(2))
    filled(lambda _: "", "--sample", 2)
    assert "may hold labels" in fairtrial("labels", "--sample", 2, "-o", "sheet.csv").err


def test_an_amount_beside_the_one_score_does_not_call_for_a_metric_to_be_named(project):
    run_of(answers(3), [judged, "latency"], target=str)
    assert fairtrial("labels", "--sample", 3, "-o", "sheet.csv").code == 0
    assert read_csv("sheet.csv")[0]["instructions"].startswith("judged")
