"""Match lines against a pattern, as a program of its own.

A model's regular expression can run for years, holding the interpreter's lock all the while.
A process can be ended; a thread cannot.
"""

import json
import re
import sys
from pathlib import Path


def main() -> None:
    asked = json.load(sys.stdin)
    pattern = re.compile(asked["pattern"], re.IGNORECASE if asked["ignore_case"] else 0)
    found: list[str] = []
    for name in asked["files"]:
        data = Path(name).read_bytes()
        lines = [] if b"\0" in data else data.splitlines()
        for number, line in enumerate((line.decode(errors="replace") for line in lines), 1):
            if len(found) <= asked["limit"] and pattern.search(line):
                found.append(f"{name}:{number}: {line[: asked['width']]}")
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
