"""Give a report to the user: on stdout, and in the files that were asked for."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fairtrial.analysis.report import Report
from fairtrial.cli.outputs import check_output, write_report
from fairtrial.render.blocks import Section
from fairtrial.render.json import json_text
from fairtrial.render.summary import summary
from fairtrial.render.terminal import Terminal, discard
from fairtrial.render.trials import transcript_card
from fairtrial.store.run import StoredRun


@dataclass
class Presenter:
    """With `as_json`, stdout gets the JSON alone, and what is for people goes to stderr."""

    as_json: bool = False
    outputs: tuple[Path, ...] = ()
    transcript: bool = False
    terminal: Terminal = field(init=False)

    def __post_init__(self) -> None:
        for path in self.outputs:
            check_output(path)
        self.terminal = Terminal(sys.stderr if self.as_json else sys.stdout)

    def show(self, *sections: Section) -> None:
        self.terminal.show(sections)

    def present(
        self, run: StoredRun, report: Report, sections: Iterable[Section] | None = None
    ) -> None:
        """The report, after any transcripts. `sections` takes the place of its summary."""
        if self.transcript:
            self.terminal.show([transcript_card(trial)] for trial in run.trials())
        if self.as_json:
            try:
                print(json_text(report), end="", flush=True)
            except BrokenPipeError:
                discard(sys.stdout)
        self.terminal.show(summary(run, report) if sections is None else sections)
        for path in self.outputs:
            write_report(path, run, report)
