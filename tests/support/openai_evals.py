"""The real OpenAI Evals package, and ours, run against one loopback model."""

import json
import os
import subprocess

import pytest

from fairtrial import run_suite
from tests.support.peers import NO_TELEMETRY, peer_python
from tests.support.provider import Provider

# The only kind of name that the real package takes for a chat model.
MODEL = "gpt-4"
# Its own list of requirements comes to 210 packages, so it is installed without them.
_NEEDS = (
    *("openai", "blobfile", "lz4", "zstandard", "pyyaml", "pydantic", "numpy", "tqdm"),
    *("backoff", "termcolor", "requests", "fire", "tiktoken", "dacite", "filelock"),
)


@pytest.fixture
def model(project, monkeypatch):
    """A loopback provider that every OpenAI client will find."""
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "x")
        yield provider


def run_eval(path, **options):
    return run_suite(path, **({} if "rescore" in options else {"model": (MODEL,)}), **options)


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def evals_site():
    """The folder that holds the real package."""
    python = peer_python("evals", "--no-deps", "evals==3.0.1.post1")
    return next(python.parents[1].glob("lib/*/site-packages"))


def oaieval(name, registry, folder):
    """Run an eval there. Gives what it recorded for each sample, in the order of the rows."""
    record = folder / "record.jsonl"
    command = [peer_python("evals-needs", "--compile-bytecode", *_NEEDS), "-P", "-m"]
    command += ["evals.cli.oaieval", MODEL, name, "--record_path", record]
    finished = subprocess.run(
        [*command, *(("--registry_path", registry) if registry else ())],
        env=os.environ | NO_TELEMETRY | {"PYTHONPATH": str(evals_site()), "EVALS_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert finished.returncode == 0, finished.stderr
    samples = {}
    for event in rows_of(record):
        if event.get("type") in ("match", "metrics"):
            samples.setdefault(int(event["sample_id"].rpartition(".")[2]), {}).update(event["data"])
    return [samples[index] for index in range(len(samples))]
