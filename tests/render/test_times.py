"""The time to the first token is measured, and reports give the median and p95 of times."""

import asyncio
import csv
import json
import time
import xml.etree.ElementTree as ET

import pytest

from fairtrial import evaluate
from tests.support.cli import fairtrial
from tests.support.suites import write_suite


def blocking(question):
    yield ""
    time.sleep(0.03)
    yield "Ye"
    time.sleep(0.03)
    yield "s"


async def waiting(question):
    yield ""
    await asyncio.sleep(0.03)
    yield "Ye"
    await asyncio.sleep(0.03)
    yield "s"


def metrics_of(target):
    return evaluate(["a"], target, ["ttft", "latency"]).to_dict()["variants"]["default"]["metrics"]


@pytest.mark.parametrize("generator", [blocking, waiting])
def test_a_generators_first_token_is_its_first_text(project, generator):
    metrics = metrics_of(generator)
    assert 25 <= metrics["ttft"]["value"] <= metrics["latency"]["value"] - 25


def test_a_whole_reply_has_no_time_to_its_first_token(project):
    ttft = metrics_of(str.upper)["ttft"]
    assert [ttft[key] for key in ("value", "median", "p95", "not_applicable")] == [None] * 3 + [1]


def test_every_format_gives_the_median_and_95th_percentile_of_a_time(project):
    # Of 21 values in order, the median is the 11th and the 95th percentile is the 20th.
    times = [*range(301, 320), 777, 9000]
    cases = [{"input": str(ms), "answer": "a", "reference": "a", "search_ms": ms} for ms in times]
    name = "retrieval.mean_latency_ms"
    write_suite(project, cases, metrics=["exact", name])
    outputs = [f"--output=r.{extension}" for extension in ("json", "md", "csv", "xml", "html")]
    printed = fairtrial("run", *outputs).out
    text = {path.suffix: path.read_text() for path in project.glob("r.*")}

    metrics = json.loads(text[".json"])["variants"]["default"]["metrics"]
    assert [(m["median"], m["p95"]) for m in metrics.values()] == [(None, None), (311, 777)]
    row = list(csv.DictReader(text[".csv"].splitlines()))[1]
    assert (row["median"], row["p95"]) == ("311.0", "777.0")
    properties = ET.fromstring(text[".xml"]).iter("property")
    assert {p.get("name"): p.get("value") for p in properties}[f"{name}.p95"] == "777.0"
    assert "median 311 ms, p95 777 ms" in text[".html"]
    for table in (printed, text[".md"]):
        assert all(shown in table for shown in ("median", "p95", "311 ms", "777 ms"))
