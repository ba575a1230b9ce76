"""Stored runs to label. Their "judge" is a column of the cases, so its errors are known."""

import csv
from contextlib import contextmanager
from pathlib import Path

from fairtrial import evaluate, metric
from fairtrial.store.store import Store


@metric
def judged(item):
    return item.get("verdict")


def answers(count, verdict=lambda index: 1, **columns):
    """Cases `q0`, `q1`, ... with stored answers. Each column is a function of the index."""
    return [
        {"id": f"q{index}", "input": f"question {index}", "answer": f"answer {index}"}
        | {name: value(index) for name, value in {"verdict": verdict, **columns}.items()}
        for index in range(count)
    ]


def run_of(cases, metrics=(judged,), **settings):
    """The id of a new run in the default store."""
    return evaluate(cases, metrics=list(metrics), **settings).id


@contextmanager
def stored(name="latest"):
    with Store() as store:
        yield store.find(name)


def traces_of(run):
    return [trial.trace for trial in run.plan()]


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows, encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
