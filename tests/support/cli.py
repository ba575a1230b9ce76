"""Run the `fairtrial` command as a user would: in a process of its own, in a folder."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

from click.testing import CliRunner

from fairtrial.cli.main import main

COMMAND = [sys.executable, "-m", "fairtrial"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def banner(self):
        return self.out.splitlines()[-1]


def fairtrial(*arguments):
    """The command in this process and its working folder, which is quicker than `spawn`."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def spawn(*arguments, env=None, **popen):
    """The command in a process of its own, not waited for."""
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **popen,
    )


def finished(process):
    out, err = process.communicate(timeout=240)
    return Result(process.returncode, out, err)


def write(folder, files):
    """Write each file's text, dedented; a list becomes JSON lines."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            path.write_text("".join(json.dumps(row) + "\n" for row in content), encoding="utf-8")
        else:
            path.write_text(textwrap.dedent(content).lstrip("\n"), encoding="utf-8")
