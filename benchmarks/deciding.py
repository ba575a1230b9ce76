"""How many calls stopping early saves, and how comparing two runs weighs against storing one.

Run from the repository's root: python -m benchmarks.deciding [early-stop | compare]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from fairtrial import evaluate
from fairtrial.api import compare
from tests.support.replays import (
    GPT_4,
    MIXTRAL,
    gsm8k_systems,
    numbered,
    replay,
    replaying,
    routellm,
)

GATE = {"metric": "told", "max_drop": 0.02, "about": "population"}


def early_stop(folder: Path, seeds: int) -> None:
    """Replay GSM8K's pairs that are 21 points apart, each way round, at the default concurrency."""
    published = {
        ("175b_verification", "175b_finetuning"): gsm8k_systems(
            "175b_verification", "175b_finetuning"
        ),
        (GPT_4, MIXTRAL): routellm("gsm8k_responses.csv"),
    }
    print("| Baseline | Candidate | Full run | Same verdict | Median calls | Most calls |")
    print("|---|---|---|---|---|---|")
    for names, results in published.items():
        for order in (names, names[::-1]):
            systems = {name: results[name] for name in order}
            settings = {"gates": [GATE], "store": folder / "early.db"}
            every_call: list[int] = []
            verdict = replay(systems, calls=every_call, **settings).verdict
            shares, agreed = [], 0
            for seed in range(seeds):
                calls: list[int] = []
                # The suite's name seeds the order.
                run = replay(systems, calls=calls, name=f"seed {seed}", stop_early=True, **settings)
                shares.append(len(calls) / len(every_call))
                agreed += run.verdict == verdict
            print(
                f"| {order[0]} | {order[1]} | {verdict} | {agreed} of {seeds} "
                f"| {statistics.median(shares):.1%} | {max(shares):.1%} |"
            )


def comparing(folder: Path, count: int) -> None:
    """The target is instant and the metric built in, so a run's time is the harness's own."""
    cases = numbered(count, lambda _: {"reference": "yes"})
    runs, storing = [], []
    for wrong_every in (5, 7):
        answers = ["yes" if number % wrong_every else "no" for number in range(count)]
        began = time.process_time()
        runs.append(evaluate(cases, replaying(answers), ["exact"], store=folder / "large.db"))
        storing.append(time.process_time() - began)
    began = time.process_time()
    found = compare(*runs)["exact"]
    taken = time.process_time() - began
    print(
        f"Comparing {found.pairs:,} pairs took {taken:.2f} s of CPU, and the quicker run "
        f"{min(storing):.2f} s: a ratio of {taken / min(storing):.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["early-stop", "compare"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--cases", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part != "compare":
            early_stop(Path(folder), arguments.seeds)
        if arguments.part != "early-stop":
            comparing(Path(folder), arguments.cases)


if __name__ == "__main__":
    main()
