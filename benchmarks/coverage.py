"""Check by seeded simulation that the statistics keep their promises.

Run `python -m benchmarks.coverage`. It prints Markdown, and exits with 1 if a promise is missed.
"""

import argparse
import sys

from benchmarks.simulation import alarms, classes, intervals, judges, replays
from benchmarks.simulation.tables import Simulation

TABLES = (
    intervals.promised,
    classes.macro_f1_coverage,
    judges.corrected,
    judges.corrected_differences,
    intervals.reported,
    judges.agreement,
    alarms.false_alarms,
    replays.settled,
    replays.wrong_verdicts,
    replays.rare_losses,
    classes.macro_f1_gate,
    alarms.early_stops,
    alarms.monitoring,
)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the draws")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    simulation = Simulation(options.quick, options.seed)

    missed = []
    for make_table in TABLES:
        table = make_table(simulation)
        print(table.markdown(), end="\n\n", flush=True)
        missed += table.missed()
    print("\n".join(f"Missed: {promise}" for promise in missed) or "Every promise was kept.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
