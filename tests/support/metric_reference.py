"""Bring the generated part of docs/metrics.md up to date."""

from pathlib import Path

from fairtrial.metrics.catalog import all_metrics, built_in_name
from fairtrial.render.catalog import entry_for, reference_markdown

PAGE = Path(__file__).resolve().parents[2] / "docs" / "metrics.md"
COMMAND = "python -m tests.support.metric_reference"
_BEGIN = f"<!-- Generated from here on: {COMMAND} -->\n"
_END = "<!-- End of the generated part. -->\n"


def current_page():
    page = PAGE.read_text(encoding="utf-8")
    entries = [entry_for(name, own) for name, own in all_metrics().items() if built_in_name(own)]
    top, bottom = page[: page.index(_BEGIN)], page[page.index(_END) :]
    return f"{top}{_BEGIN}\n{reference_markdown(entries)}\n{bottom}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8", newline="")
