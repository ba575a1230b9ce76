"""Stand-ins for GitHub: its API for comments, on loopback, and a runner for a workflow's steps.

The routes, statuses and fields are those of `issues/list-comments`, `issues/create-comment`,
`issues/update-comment` and `users/get-authenticated` in GitHub's OpenAPI description. The limit
on a comment's length, and the 403 that a job's token gets from `/user`, are not in it, and come
from GitHub's replies as quoted in bug reports. `commands_in` follows `ActionCommand.cs` and
`ActionCommandManager.cs` of actions/runner.
"""

import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.support.cli import write
from tests.support.repositories import commit, git

WORKFLOW = ".github/workflows/fairtrial.yml"
REPOSITORY = "acme/shop"
NUMBER = 7
TOKEN = "ghs_16C7e42F292c6912E7710c838347Ae178B4a"
BOT = {"login": "github-actions[bot]", "type": "Bot"}

_THREAD = f"/repos/{REPOSITORY}/issues/{NUMBER}/comments"
_COMMENT = re.compile(rf"/repos/{REPOSITORY}/issues/comments/(\d+)")
_FORBIDDEN = (403, {"message": "Resource not accessible by integration"})
_COMMANDS = {
    *("stop-commands", "add-mask", "add-path", "add-matcher", "remove-matcher", "set-env"),
    *("set-output", "save-state", "debug", "notice", "warning", "error", "group", "endgroup"),
    "echo",
}


class GitHub:
    """The comments of one pull request. `faults` are statuses sent after a write took effect."""

    def __init__(self):
        self.comments, self.faults = [], []
        self.user, self.is_read_only = BOT, False
        github = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, value, *link = github._reply(self.command, self.path, self.headers, body)
                data = json.dumps(value).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                for each in link:
                    self.send_header("Link", each)
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def bodies(self):
        return [comment["body"] for comment in self.comments]

    def add(self, body, user):
        number = 1000 + len(self.comments)
        page = f"https://github.com/{REPOSITORY}/pull/{NUMBER}#issuecomment-{number}"
        self.comments.append({"id": number, "body": body, "user": user, "html_url": page})
        return self.comments[-1]

    def variables(self, folder, *, fork=False, actor="mona"):
        """Write a `pull_request` event into a folder, and return the variables of its job."""
        head = {"sha": "c0ffee1" * 5, "repo": {"full_name": "mona/shop" if fork else REPOSITORY}}
        event = {"number": NUMBER, "head": head, "base": {"repo": {"full_name": REPOSITORY}}}
        write(
            folder, {"event.json": json.dumps({"pull_request": event}), "summary": "", "path": ""}
        )
        self.is_read_only = fork
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTOR": actor,
            "GITHUB_API_URL": self.url,
            "GITHUB_BASE_REF": "main",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_PATH": str(folder / "path"),
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": "42",
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
            "RUNNER_TEMP": str(folder),
        }

    def _reply(self, method, target, headers, data):
        address = urlsplit(target)
        if not headers.get("user-agent"):
            return _FORBIDDEN
        if headers.get("authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        if (method, address.path) == ("GET", "/user"):
            return _FORBIDDEN if self.user is BOT else (200, self.user)
        if (method, address.path) == ("GET", _THREAD):
            return self._page({key: int(v[0]) for key, v in parse_qs(address.query).items()})
        named = _COMMENT.fullmatch(address.path) if method == "PATCH" else None
        edited = [each for each in self.comments if named and each["id"] == int(named[1])]
        if not edited and (method, address.path) != ("POST", _THREAD):
            return 404, {"message": "Not Found"}
        if self.is_read_only:
            return _FORBIDDEN
        body = json.loads(data).get("body")
        if not isinstance(body, str) or not 0 < len(body) <= 65_536:
            return 422, {"message": "Validation Failed"}
        comment = edited[0] if edited else self.add(body, self.user)
        comment["body"] = body
        if self.faults:
            return self.faults.pop(0), {"message": "Server Error"}
        return 200 if edited else 201, comment

    def _page(self, query):
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        link = f'<{self.url}{_THREAD}?per_page={size}&page={page + 1}>; rel="next"'
        more = [link] if len(self.comments) > size * page else []
        return 200, self.comments[size * (page - 1) : size * page], *more


def commands_in(output):
    """Return each command that the runner would obey, as its name and data, but for stops."""
    obeyed, token = [], None
    for line in re.split(r"\r\n|\r|\n", output):
        line = re.sub("[\u200b-\u200d\u00ad\ufeff]", "", line)  # .NET's search may skip these.
        forms = (
            re.match(r"::(\S*?)(?: .*?)?::(.*)", line.lstrip()),
            re.search(r"##\[([^ \]]*)[^\]]*\](.*)", line),
        )
        known = (each for each in forms if each and each[1].lower() in {*_COMMANDS, token})
        if not (found := next(known, None)):
            continue
        name = found[1].lower()
        if token:
            token = None if name == token else token
        elif name == "stop-commands":
            token = found[2].lower()
        else:
            obeyed.append((name, found[2]))
    return obeyed + ([("still stopped", token)] if token else [])


def check_out_pull_request(origin, files, checkout):
    """Branch, change the files, merge as GitHub does, and fetch as the workflow's checkout does."""
    git(origin, "switch", "--force-create", "change", "main")
    commit(origin, files)
    git(origin, "switch", "--detach", "main")
    git(origin, "merge", "--no-ff", "--no-edit", "change")
    git(origin, "update-ref", f"refs/pull/{NUMBER}/merge", "HEAD")
    depth = _job_of(origin)["steps"][0]["with"]["fetch-depth"]
    git(origin, "switch", "main")
    git(origin, "init", checkout)
    git(checkout, "fetch", f"--depth={depth}", origin.as_uri(), f"refs/pull/{NUMBER}/merge")
    git(checkout, "switch", "--detach", "FETCH_HEAD")
    return checkout


@dataclass
class Job:
    codes: dict
    logs: dict
    """Each step's output, by the step's name."""
    summary: str
    artifact: Path
    """The file that the last step would upload."""

    @property
    def passed(self):
        return not any(self.codes.values())

    @property
    def log(self):
        return "\n".join(self.logs.values())


def run_job(checkout, variables, *, secrets=None, programs=None):
    """Run the workflow's scripts as the runner would.

    `programs` is the folder of the Python to install into. Without it, nothing is installed.
    """
    job, codes, logs = _job_of(checkout), {}, {}
    values = {f"secrets.{name}": value for name, value in (secrets or {}).items()}
    values["github.token"] = TOKEN
    path = f"{programs or Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    folder = checkout / job.get("defaults", {}).get("run", {}).get("working-directory", ".")
    for step in job["steps"]:
        assert step.get("if") in (None, "${{ !cancelled() }}")
        is_skipped = any(codes.values()) and "if" not in step
        if "run" not in step or is_skipped or (step["name"] == "Install" and not programs):
            continue
        own = {
            name: re.sub(r"\$\{\{ (.*?) \}\}", lambda found: values.get(found[1], ""), value)
            for name, value in step.get("env", {}).items()
        }
        added = Path(variables["GITHUB_PATH"]).read_text("utf-8").splitlines()
        done = subprocess.run(
            ["bash", "-e", "-c", step["run"]],
            cwd=folder,
            env={**os.environ, **variables, **own, "PATH": os.pathsep.join([*added, path])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        codes[step["name"]], logs[step["name"]] = done.returncode, done.stdout.decode()
    summary = Path(variables["GITHUB_STEP_SUMMARY"]).read_text("utf-8")
    uploaded = job["steps"][-1]["with"]["path"]
    artifact = Path(uploaded.replace("${{ runner.temp }}", variables["RUNNER_TEMP"]))
    return Job(codes, logs, summary, artifact)


def _job_of(checkout):
    return yaml.safe_load((checkout / WORKFLOW).read_text("utf-8"))["jobs"]["evaluate"]
