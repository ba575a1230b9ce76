"""The tables through which features plug in.

Each entry names a function as `module:name`, under `fairtrial`, and is imported on first use. So
the code below `features` never imports one, and a run loads only the features that it uses.
"""

import importlib
from typing import Any, NamedTuple


def load(name: str) -> Any:
    """Import and return what an entry names."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(f"fairtrial.{module}"), attribute)


class Command(NamedTuple):
    command: str
    """A `click.Command`."""
    summary: str
    """The line that `fairtrial --help` shows, without importing the command."""


COMMANDS = {
    "audit": Command("features.audit.cli:command", "Run the detectors over an agent's logs."),
    "calibrate": Command(
        "features.calibration.cli:command", "Measure how far a judge agrees with labels."
    ),
    "compare": Command(
        "cli.commands.compare:command", "Compare runs, variants and baselines, case by case."
    ),
    "export": Command(
        "features.exchange.cli:export_command",
        "Write a run in another format, or send it to a tracker.",
    ),
    "import": Command(
        "features.exchange.cli:import_command", "Store another tool's results as a run."
    ),
    "init": Command("cli.commands.init:command", "Write a starter suite that runs at once."),
    "labels": Command(
        "features.labels.cli:command", "Export labels, draw a sample to label, or import one."
    ),
    "metrics": Command("cli.commands.metrics:command", "List the metrics, or explain one."),
    "optimize": Command(
        "features.optimize.cli:command", "Search for a better prompt, and test it."
    ),
    "prompts": Command("features.prompts.cli:command", "List prompts' versions, diffs and scores."),
    "rank": Command("features.leaderboard.cli:command", "Rank variants, and say which to use."),
    "run": Command("cli.commands.run:command", "Run a suite and give its verdict."),
    "runs": Command("cli.commands.runs:command", "List or delete the stored runs."),
    "schema": Command("cli.commands.schema:command", "Print the JSON Schema of suite files."),
    "show": Command("cli.commands.show:command", "Show a run's report again."),
    "view": Command("viewer.cli:command", "Open the runs in a browser, to read and label them."),
}
