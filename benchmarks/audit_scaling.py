"""Check that auditing 10 times the traces takes at most 12 times the time and 1.5 times the memory.

Run `python -m benchmarks.audit_scaling`. It prints Markdown, and exits with 1 if a limit is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

MOST_TIME, MOST_MEMORY = 12, 1.5
TOOLS = ("get_order", "search_orders", "update_order", "refund_order")
CALLS_A_TRACE = 6


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def conversation(number: int, draw: random.Random) -> dict[str, Any]:
    """A tau-bench record that gives each default detector events to count."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Refund order AB{number:06}."}]
    for index in range(CALLS_A_TRACE):
        function = {"name": draw.choice(TOOLS), "arguments": json.dumps({"order": number})}
        call = {"id": f"call_{index}", "type": "function", "function": function}
        result = "Error: not found" if draw.random() < 0.1 else json.dumps({"price": 10 + index})
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
    answer = draw.choice(["I refunded $12.", "I refunded $977.", "I am unable to finish this."])
    messages.append({"role": "assistant", "content": answer})
    return {"task_id": number, "trial": 0, "reward": draw.randrange(2), "traj": messages}


def audit(traces: int) -> Cost:
    """The cost of the whole command, in a process of its own."""
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        log, report = Path(folder, "log.jsonl"), Path(folder, "report.json")
        with log.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(conversation(n, draw)) + "\n" for n in range(traces))
        command = [sys.executable, "-m", "fairtrial", "audit", str(log), "--output", str(report)]
        command += ["--store", str(Path(folder, "runs.db"))]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as process:
            _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"The audit of {traces:,} traces failed.")
        read = json.loads(report.read_text(encoding="utf-8"))["audit"]["read"]
    if (read["traces"], read["tool_calls"]) != (traces, traces * CALLS_A_TRACE):
        sys.exit(f"The audit of {traces:,} traces did not read them all.")
    peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, used.ru_utime + used.ru_stime, peak_bytes / 1e6)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=2000, help="the size of the smaller log")
    traces = parser.parse_args(arguments).traces
    small, large = audit(traces), audit(10 * traces)
    ratio = Cost(*(after / before for before, after in zip(small, large, strict=True)))

    print("| Traces | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    for label, cost in ((f"{traces:,}", small), (f"{10 * traces:,}", large), ("Ratio", ratio)):
        print(f"| {label} | {' | '.join(f'{figure:.2f}' for figure in cost)} |")
    # On a busy machine the clock also measures the other programs, so CPU time decides.
    kept = ratio.cpu_seconds <= MOST_TIME and ratio.megabytes <= MOST_MEMORY
    print(f"\n{'Within' if kept else 'Over'} {MOST_TIME}× the time and {MOST_MEMORY}× the memory.")
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())
