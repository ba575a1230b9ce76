"""What every contender is given. A script is run as `SCRIPT WORKLOAD CASES.jsonl IN_FLIGHT`.

The provider is in `OPENAI_BASE_URL`. A script's last line is how many cases passed every metric.
"""

import json
import sys
from pathlib import Path

TARGET, JUDGE = "gpt-4o-mini", "gpt-4o"
CRITERIA = "The answer is the sum that was asked for."


async def add(question):
    return str(int(question.split()[2]) + 7)


def given():
    workload, path, in_flight = sys.argv[1:]
    cases = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return workload, cases, int(in_flight)
