import json
import sys

import pyarrow.parquet
import pytest

from fairtrial import evaluate, load_run
from fairtrial.core.errors import InputError
from fairtrial.features.exchange import tables
from tests.support.cli import fairtrial
from tests.support.trackers import LONG, played


def test_parquet_has_typed_columns_and_no_zero_for_a_missing_score(project, monkeypatch):
    played(project)
    monkeypatch.setattr(tables, "_CHARACTERS_AT_ONCE", 1000)
    assert fairtrial("export", "-o", "out/trials.parquet").code == 0

    file = pyarrow.parquet.ParquetFile("out/trials.parquet")
    old = [row for row in file.read().to_pylist() if row["variant"] == "old"]
    assert [row["third@3"] for row in old] == [1 / 3, None, None, 0, 1 / 3]
    assert [row["third@3.status"] for row in old[1:3]] == ["error", "not_applicable"]
    assert [row["answer"] for row in old] == ["né 😀"] * 3 + [None, LONG]
    assert str(file.schema_arrow.field("cost_usd").type) == "double"
    assert file.num_row_groups > 1


def test_objects_are_json_in_parquet_and_stay_objects_in_pandas(project):
    cases = [{"input": {"a": 1}, "reference": "x"}, {"input": "half \ud83d", "reference": "x"}]
    run = evaluate(cases, lambda given: "x", ["exact"])
    fairtrial("export", "-o", "t.parquet")

    first, second = pyarrow.parquet.read_table("t.parquet")["input"].to_pylist()
    assert (json.loads(first), second) == ({"a": 1}, "half \\ud83d")
    assert list(run.to_pandas()["input"]) == [{"a": 1}, "half \ud83d"]


def test_a_frames_means_are_the_reports(project):
    played(project)
    frame = load_run().to_pandas()

    # `old` has two thirds and a failure, and `new` has three thirds.
    means = frame.groupby("variant")["third@3"].mean().to_dict()
    assert means == pytest.approx({"old": 2 / 9, "new": 1 / 3})
    assert frame["cost_usd"].isna().all() and len(frame) == 10
    assert (str(frame["passed"].dtype), str(frame["repeat"].dtype)) == ("boolean", "Int64")


def test_a_missing_library_names_its_extra_and_spoils_no_file(project, monkeypatch):
    played(project)
    fairtrial("export", "-o", "t.parquet")
    older = (project / "t.parquet").read_bytes()
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)

    with pytest.raises(InputError, match='"pandas" extra'):
        load_run().to_pandas()
    assert '"parquet" extra' in fairtrial("export", "-o", "t.parquet").err
    assert (project / "t.parquet").read_bytes() == older


def test_a_batch_ends_at_its_count_or_before_its_size_is_passed():
    sizes = [1, 1, 1, 1, 9, 20, 5, 5]
    assert list(tables.batches(sizes, 3, int, 10)) == [[1, 1, 1], [1, 9], [20], [5, 5]]
