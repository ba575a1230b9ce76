"""What the tests of exports share: a run with every kind of score, and servers on 127.0.0.1."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from fairtrial.core.case import Case, Trial
from fairtrial.core.score import Scale, Score
from fairtrial.core.trace import Trace, TraceBuilder
from fairtrial.features.exchange.trackers import write_case_file
from fairtrial.runner.external import Results, import_results
from fairtrial.store.store import Store
from tests.support.cli import fairtrial, write

LONG = "word " * 3000 + "end"
_CLIENTS = ("MLFLOW_", "LANGSMITH_", "LANGCHAIN_", "WANDB_", "DATABRICKS_", "OTEL_")
_SUITE = """
    name: sums
    cases: cases.jsonl
    variants:
      old: {function: app.py:old}
      new: {function: app.py:new}
    metrics: [exact, {"app.py:third": {as: third@3}}, "app.py:big"]
"""
_APP = f"""
    from pathlib import Path

    from fairtrial import Reading, metric

    def old(question):
        if question == "q3":
            raise RuntimeError("it broke")
        return {LONG!r} if question == "q4" else "né 😀"

    def new(question):
        return "a" + question[1:]

    @metric
    def third(item):
        if item["id"] == "c1" and not Path("mended").exists():
            raise RuntimeError("the judge is down")
        return None if item["id"] == "c2" else Reading(1 / 3, "a third")

    @metric(range=(0, None), pass_at=None)
    def big(item):
        return 123456.789
"""


def played(folder, cases=5):
    """Run two variants. `third@3` is an error on c1 until the file `mended` exists, and does not
    apply to c2; `old` fails on c3 and is long on c4. Returns the report."""
    rows = [{"id": f"c{n}", "input": f"q{n}", "reference": f"a{n}"} for n in range(cases)]
    rows[0] |= {"tags": ["easy"], "metadata": {"topic": "x"}, "contexts": ["one", "two"]}
    write(folder, {"suite.yaml": _SUITE, "app.py": _APP, "cases.jsonl": rows})
    result = fairtrial("run", "--json")
    assert result.out, result.err
    return result.json


def mend(folder):
    (folder / "mended").touch()
    return fairtrial("run", "--resume", "--json").json


def agents_run(**about):
    """Store three repeats of a case with an image: two that call a tool, of which one passes, and
    one that was unavailable. Returns the run's id."""
    builder = TraceBuilder()
    image = {"blob": builder.keep(b"picture"), "media_type": "image/png"}
    builder.message("user", "", images=[image])
    builder.model_call(model="m", usage={"input_tokens": 3, "output_tokens": 4})
    builder.tool_call("look", {"at": 1}, parent=builder.message("assistant", "\ud83d"), result="a")
    asked = [{"role": "user", "content": [{"type": "image", **image}]}]
    case = Case(id="c", input=asked, blobs=builder.blobs)
    scores = [{"rag.right": Score(status="scored", value=value)} for value in (0, 1)]
    trials = [Trial(case=case, trace=builder.build(), scores=given) for given in scores]
    trials.append(Trial(case=case, trace=Trace(status="unavailable")))
    results = Results("test", "pictures", trials, metrics={"rag.right": Scale(pass_at=1)}, **about)
    with Store(create=True) as store:
        return import_results(store, results).run.id


def trials_in(run="latest", store=None):
    with Store(store) as opened:
        trials = opened.find(run).trials()
        return {(trial.case.id, trial.variant, trial.repeat): trial for trial in trials}


def imported(source, name):
    """Import into the store `back.db`, and return whether each run was new."""
    with Store("back.db", create=True) as store:
        return [import_results(store, results).is_new for results in source.read_runs(name)]


def cases_from(source, name, path):
    write_case_file(source.read_dataset(name), path)
    return [json.loads(line) for line in path.read_text().splitlines()]


@contextmanager
def serving(answer):
    """A server's address. `answer(method, path, query, body, headers)` gives a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url = urlsplit(self.path)
            body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
            path = self.path if self.command == "CONNECT" or url.netloc else url.path
            status, reply = answer(self.command, path, parse_qs(url.query), body, self.headers)
            data = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_PATCH = do_DELETE = do_CONNECT = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def fenced(home):
    """An environment in which no client has the developer's settings or a hosted address.

    Each client's default server, and its proxy for any other host, is one of ours that forwards
    nothing. A request that arrives there fails the test.
    """
    strays = []

    def refuse(method, path, *_):
        strays.append(f"{method} {path}")
        return 403, {}

    before = dict(os.environ)
    with serving(refuse) as url:
        for name in before:
            if name.startswith(_CLIENTS) or name.lower().endswith("_proxy"):
                del os.environ[name]
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            os.environ[name] = url
        for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
            os.environ[name] = str(home)
        os.environ.update(
            no_proxy="127.0.0.1",
            NO_PROXY="127.0.0.1",
            LANGSMITH_ENDPOINT=url,
            LANGSMITH_API_KEY="x",
            MLFLOW_TRACKING_URI=url,
            MLFLOW_DISABLE_TELEMETRY="true",
            MLFLOW_MODEL_CATALOG_URI="",
            WANDB_BASE_URL=url,
            WANDB_MODE="offline",
            WANDB_ERROR_REPORTING="false",
        )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
    assert not strays, strays
