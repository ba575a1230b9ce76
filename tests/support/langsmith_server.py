"""A stand-in for LangSmith's server, with the limits that its client and API reference state."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

_PAGE = 40
"""Fewer runs than were asked for, as a server may give."""


class LangSmithServer:
    """Give `answer` to `serving`. A path in `refused` gets a 422."""

    def __init__(self):
        self.tables = {name: {} for name in ("datasets", "examples", "sessions", "feedback")}
        self.runs = {}
        self.refused = set()
        self.hidden = 0
        self.created = 0

    def all(self, table):
        return list(self.tables[table].values())

    def answer(self, method, path, query, body, _headers):
        if path in self.refused:
            return 422, {"detail": "refused by the test"}
        match method, *path.strip("/").split("/"):
            case "GET", "info":
                return 200, {"version": "0.16.0"}
            case "POST", "runs", "batch":
                return self._ingest(body["post"])
            case "POST", "api", "v2", "runs", "query":
                return self._query(body)
            case "POST", "examples", "bulk":
                replies = [self._create("examples", example) for example in body]
                return max(status for status, _ in replies), [row for _, row in replies]
            case "POST", table:
                return self._create(table, body)
            case "GET", table:
                return 200, self._list(table, query)
            case _, table, key if key not in self.tables[table]:
                return 404, {}
            case "GET", table, key:
                return 200, self._shown(self.tables[table][key])
            case "PATCH", table, key:
                self.tables[table][key] |= body
                return 200, self.tables[table][key]
            case "DELETE", table, key:
                return 200, self.tables[table].pop(key)

    def _create(self, table, body):
        now = datetime.now(UTC).isoformat()
        row = {"id": str(uuid4()), "tenant_id": str(uuid4()), "created_at": now, "start_time": now}
        row |= {"reference_dataset_id": None, "trace_id": None} | body
        if row["id"] in self.tables[table]:
            return 409, {"id": row["id"]}
        if abs(row.get("score") or 0) > 99_999.9999:
            return 422, {"detail": "the score is out of range"}
        self.created += 1
        self.tables[table][row["id"]] = row
        return 200, row

    def _list(self, table, query):
        columns = {"name": "name", "dataset": "dataset_id", "run": "run_id", "id": "id"}
        rows = self.all(table)
        for key in query.keys() & columns.keys():
            rows = [row for row in rows if row[columns[key]] in query[key]]
        start = int(query.get("offset", [0])[0])
        return [self._shown(row) for row in rows[start : start + int(query["limit"][0])]]

    def _shown(self, row):
        return row | {"run_count": sum(map(_is_root, self._runs_of(row["id"])))}

    def _runs_of(self, project):
        return [run for run in self.runs.values() if run["session_id"] == project]

    def _ingest(self, runs):
        for run in runs:
            age = datetime.now(UTC) - datetime.fromisoformat(run["start_time"])
            path = [part[-36:] for part in run["dotted_order"].split(".")]
            expected = [run["trace_id"], run.get("parent_run_id") or run["id"], run["id"]]
            if abs(age) > timedelta(days=1) or [path[0], path[-2:][0], path[-1]] != expected:
                return 422, {"detail": "a wrong start time or order"}
        if any(run["id"] in self.runs for run in runs):
            return 409, {}
        self.created += len(runs)
        self.runs |= {run["id"]: run for run in runs}
        return 202, {}

    def _query(self, body):
        day_ago = (datetime.now(UTC) - timedelta(days=1)).isoformat()
        low = datetime.fromisoformat(body.get("min_start_time", day_ago))
        high = datetime.fromisoformat(body["max_start_time"])
        if high - low > timedelta(days=401):
            return 422, {"detail": "the window is too long"}
        found = [
            run | {"status": "ERROR" if run.get("error") else "SUCCESS"}
            for run in self._runs_of(*body["project_ids"])
            if low <= datetime.fromisoformat(run["start_time"]) < high
            and (_is_root(run) or not body.get("is_root"))
        ][self.hidden :]
        start = int(body.get("cursor", 0))
        selected = [name.lower() for name in body["selects"]]
        return 200, {
            "items": [{key: run.get(key) for key in selected} for run in found[start:][:_PAGE]],
            "next_cursor": str(start + _PAGE) if start + _PAGE < len(found) else None,
        }


def _is_root(run):
    return not run.get("parent_run_id")
