"""Data frames as cases, and the cases' columns in `to_pandas()`."""

import io
from decimal import Decimal

import numpy
import pandas
import pytest

from fairtrial import InputError, evaluate


def cases_of(source):
    run = evaluate(source, lambda question: "4", ["exact"])
    return [(trial.case, trial.passed) for trial in run.trials()]


def test_a_frame_gives_the_cases_of_its_parquet_file(project):
    frame = pandas.DataFrame(
        {
            "id": numpy.array([7, 8, 2**60], dtype="int64"),
            "Question": ["a", "b", "c"],
            "expected": ["4", numpy.nan, "5"],
            "group": pandas.Categorical(["x", None, "y"]),
            "tags": [["t", "u"], [], None],
            "contexts": [numpy.array(["one", "two"]), numpy.array(["three"]), None],
            "asked": pandas.to_datetime(["2026-01-05 10:00", None, "2026-02-01 00:00"], utc=True),
            "count": pandas.array([1, None, 3], dtype="Int64"),
            "share": [0.5, numpy.nan, 1.0],
            "urgent": numpy.array([True, False, True]),
            "price": [Decimal("1.10"), None, Decimal("2.00")],
            "metadata": [{"n": numpy.int64(1)}, {"n": 2}, None],
        }
    )
    frame.to_parquet("cases.parquet")
    before = frame.copy()

    found = cases_of(frame)

    assert found == cases_of("cases.parquet") == cases_of(pandas.read_parquet("cases.parquet"))
    assert found == cases_of(pandas.read_parquet("cases.parquet", dtype_backend="pyarrow"))
    assert [case.id for case, _ in found] == ["7", "8", "1152921504606846976"]
    assert found[0][0].fields["asked"] == "2026-01-05T10:00:00+00:00"
    assert frame.equals(before)


def test_a_gap_does_not_turn_a_csv_files_whole_numbers_into_decimals(project):
    text = "id,input,reference,group\n1,a,4,10\n,,,\n2,b,,\n3,c,5,11\n"
    (project / "cases.csv").write_text(text)
    frame = pandas.read_csv(io.StringIO(text))

    assert cases_of(frame) == cases_of("cases.csv") == cases_of(frame.astype("category"))
    assert cases_of(frame)[0][0].reference == "4"


def test_numpy_values_inside_cells_become_plain_data(project):
    inner = {"day": numpy.datetime64("2026-01-05T01:02:03", "ns"), "gap": pandas.NA, "set": {2, 1}}
    columns = {"input": [numpy.str_("a")], "reference": numpy.array([0.1], dtype="float32")}
    ((case, _),) = cases_of(pandas.DataFrame(columns | {0: [inner], "grid": [numpy.eye(2)]}))
    assert (case.input, case.reference) == ("a", "0.1")
    assert case.fields == {
        "0": {"day": "2026-01-05T01:02:03", "gap": None, "set": [1, 2]},
        "grid": [[1, 0], [0, 1]],
    }


def test_an_index_counts_if_it_is_named_or_holds_ids(project):
    frame = pandas.DataFrame({"id": [5, 6], "topic": ["x", "y"], "input": ["a", "b"], "ideal": "4"})
    plain = cases_of(frame)
    assert cases_of(frame.set_index("id")) == cases_of(frame.set_index(["id", "topic"])) == plain
    assert cases_of(frame.set_index("id", drop=False)) == cases_of(frame.set_axis([9, 9])) == plain
    assert cases_of(frame.drop(columns="id").set_axis(["5", "6"])) == plain


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pandas.DataFrame({"input": []}), "no cases in the data frame"),
        (pandas.DataFrame([["a", "b"]], columns=["input"] * 2), '2 columns are called "input"'),
        (pandas.DataFrame({"input": [None], "ideal": ["4"]}, index=[17]), "row 17 of the data"),
        (pandas.DataFrame({"input": ["a"], "image": [b"\xff"]}), "bytes that are not text"),
    ],
)
def test_a_bad_frame_is_refused_at_its_place(project, frame, message):
    with pytest.raises(InputError, match=message):
        cases_of(frame)


def test_a_column_of_answers_that_was_never_filled_is_refused(project):
    frame = pandas.DataFrame({"input": ["a"], "reference": "4", "answer": numpy.nan})
    with pytest.raises(InputError, match="blank in every row"):
        evaluate(frame, metrics=["exact"])


def test_to_pandas_keeps_every_column_whatever_its_name(project):
    frame = pandas.DataFrame(
        {
            "id": [10, 20],
            "question": ["a", "b"],
            "answer": ["A", "x"],
            "status": ["open", "closed"],
            "case.status": ["p", "q"],
            "exact": [True, False],
            "Größe (cm)": [1, None],
            "group": ["g", None],
            "tags": [["t"], []],
            "metadata": [{"k": 1}, {"k": 2}],
        }
    )
    result = evaluate(frame, str.upper, ["exact"], repeats=2).to_pandas().query("repeat == 0")

    assert (list(result["status"]), list(result["exact"])) == (["ok", "ok"], [1, 0])
    renamed = {"answer": "case.answer", "status": "case.case.status", "exact": "case.exact"}
    for name in frame.columns.drop(["Größe (cm)", "group"]):
        assert list(result[renamed.get(name, name)]) == list(frame[name])
    assert list(result["Größe (cm)"].fillna(-1)) == [1, -1]
    assert list(result["group"]) == ["g", None]
    assert len(frame.merge(result, on="id")) == 2
