"""Write a store in today's format, to be opened by every later version."""

import contextlib
import gzip
import json
import sqlite3
import tempfile
from pathlib import Path

from fairtrial import compare, evaluate, run_suite, score
from fairtrial.store.labels import labels_of
from fairtrial.store.queues import queues_of
from fairtrial.store.store import Store
from tests.support.cli import fairtrial, write
from tests.support.following import CHECKS, Follower, append, chat, status
from tests.support.provider import Fault, Provider
from tests.support.suites import RIGHT, sums

FOLDER = Path(__file__).resolve().parents[1] / "store" / "released"

SCENARIO = """
    name: scenario
    target: {command: [sh, -c, "cat > said.txt"]}
    cases:
      - files: {README.md: "# demo"}
        turns: [{say: hello, metrics: [{file_contains: {path: said.txt, text: hello}}]}]
    gates: [all_pass]
"""


def contents():
    """All that users can read of the store in the working folder, by run."""
    with Store() as store:
        return {
            run.id: {
                "report": fairtrial("show", run.id, "--json").json,
                "trials": fairtrial("export", run.id).lines,
                "files": [sorted(trial.trace.workspace()) for trial in run.trials()],
                "labels": [label._asdict() for label in labels_of(run)],
                "queues": len(queues_of(run)),
            }
            for run in store.runs()
        }


def _fill():
    with Provider() as provider, Provider(reply=RIGHT) as judge:
        price = {"input": 1, "output": 2}
        model = {"model": "openai/mock", "base_url": provider.url, "price": price, "max_retries": 0}
        evaluate(
            sums(4),
            variants={"model": model | {"prompt": "Add: {{ input }}"}, "echo": str},
            metrics=["exact", "contains_answer", "cost"],
            judge={"model": "openai/mock", "base_url": judge.url},
            gates=[{"metric": "exact", "variant": "model", "min": 0.5}],
            repeats=2,
            name="judged",
        )
        compare("latest:model", promote="main")
        fairtrial("labels", "latest", "--metric=contains_answer", "--sample=2", "-o", "sheet.csv")
        labels = "case,variant,repeat,metric,label\nq1,echo,0,contains_answer,0\n"
        write(Path(), {"labels.csv": labels})
        assert fairtrial("labels", "latest", "--import", "labels.csv", "--labeller=test").code == 0
        provider.script(Fault("server-error"))
        evaluate(sums(2), model, ["exact"], name="unfinished", concurrency=1)
    write(Path(), {"scenario.yaml": SCENARIO, "checks.py": CHECKS})
    run_suite("scenario.yaml")
    append("app.jsonl", chat(1) + chat(2, "bad"))
    score("app.jsonl", ["agent.give_up"], name="audit", audit={})
    write(Path(), {"suite.yaml": "name: live\ntraces: app.jsonl\nmetrics: ['checks.py:good']"})
    with Follower() as follower:
        follower.until(lambda: status().traces == 2 and not status().backlog)


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _fill()
        shown = contents()
        with contextlib.closing(sqlite3.connect(".fairtrial/runs.db")) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            db.execute("VACUUM INTO 'whole.db'")
        # A followed file is kept by its whole path, which says nothing outside this machine.
        here = bytes(Path.cwd())
        data = Path("whole.db").read_bytes().replace(here, b"/project".ljust(len(here), b"_"))
    for name, content in ((".db.gz", data), (".json.gz", json.dumps(shown).encode())):
        with (FOLDER / f"format-{version}{name}").open("xb") as file:
            file.write(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main()
