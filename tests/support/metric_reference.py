"""Write docs/reference/metrics.md from the metrics' own declarations."""

from pathlib import Path

from fairtrial.metrics.catalog import all_metrics, built_in_name
from fairtrial.render.catalog import entry_for, reference_markdown

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "metrics.md"
COMMAND = "python -m tests.support.metric_reference"
_TOP = f"""# Every metric

<!-- Generated: {COMMAND} -->

`fairtrial metrics NAME` prints any entry of this page. To choose among them, start with
[Metrics](../metrics.md). Judge calls are for one sample with one judge, before the cache.

## By family

"""


def current_page():
    entries = [entry_for(name, own) for name, own in all_metrics().items() if built_in_name(own)]
    return _TOP + reference_markdown(entries)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8", newline="")
