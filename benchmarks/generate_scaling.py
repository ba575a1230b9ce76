"""Check that generating from 10 times the documents takes at most 12 times the time.

Run `python -m benchmarks.generate_scaling`. The model is a script in the process, and one case is
written for each document. It prints Markdown, and exits with 1 if the limit is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from fairtrial import generate
from tests.support.writer import Scripted, write_documents

MOST_TIME = 12


def cpu_seconds(documents: int) -> float:
    model = Scripted()
    model.fingerprint = "scripted"  # So that its replies are cached, as a provider's are.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_documents(folder / "docs", documents)
        started = time.process_time()
        result = generate(
            folder / "docs", documents, folder / "cases.csv", model=model, store=folder / "runs.db"
        )
        if not result.is_complete:
            sys.exit(f"{documents:,} documents gave too few cases: {result.why_short}")
        return time.process_time() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=300, help="the size of the smaller set")
    documents = parser.parse_args().documents
    cpu_seconds(10)  # Imports would flatter the ratio.
    small, large = cpu_seconds(documents), cpu_seconds(10 * documents)
    print("| Documents and cases | CPU seconds |\n|---|---|")
    print(f"| {documents:,} | {small:.2f} |\n| {10 * documents:,} | {large:.2f} |")
    print(f"| Ratio | {large / small:.1f} |")
    return 0 if large <= MOST_TIME * small else 1


if __name__ == "__main__":
    sys.exit(main())
