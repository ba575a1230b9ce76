"""Say what `generate` wrote, or would write."""

from fairtrial.core.numbers import count_of, money
from fairtrial.features.generate.model import DryRun, Generated
from fairtrial.render.blocks import printable


def result_text(result: Generated | DryRun) -> str:
    lines = _forecast(result) if isinstance(result, DryRun) else _summary(result)
    return "\n".join(map(printable, lines))


def _forecast(forecast: DryRun) -> list[str]:
    read = f"{count_of(forecast.passages, 'passage')} in {count_of(forecast.documents, 'document')}"
    lines = [f"DRY RUN: {count_of(forecast.wanted, 'case')} from {read}. Nothing was called."]
    if forecast.cached:
        lines.append(f"The cache holds {count_of(forecast.cached, 'case')} already.")
    if forecast.calls:
        cost = "at an unknown price"
        if forecast.cost_usd is not None:
            cost = f"about {money(forecast.cost_usd)}"
        lines.append(
            f"It would take {count_of(forecast.calls, 'call')} to {forecast.model}, with about "
            f"{forecast.input_tokens:,} input tokens: {cost}. Dropped questions and a model's "
            "thinking cost more."
        )
    return lines


def _summary(result: Generated) -> list[str]:
    count = len(result.cases)
    cases = (
        count_of(count, "case") if result.is_complete else f"{count:,} of {result.wanted:,} cases"
    )
    if result.file:
        lines = [f"Wrote {cases} to {result.file}."]
    else:
        lines = [f"Made {cases}. No file was written."]
    if count:
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in result.kinds.items())
        documents = count_of(result.documents, "document")
        lines.append(f"  {kinds} · from {result.documents_used:,} of {documents}")
    lines += [f"  Dropped {number:,}: {reason}." for reason, number in result.dropped.items()]
    lines.append(f"  {result.spent.text('call')}")
    if result.why_short:
        lines.append(f"Stopped short: {result.why_short}")
    if result.file:
        lines.append(
            f"{result.model} wrote these, so read them and delete any that are wrong. "
            f"Then put `cases: {result.file}` in suite.yaml, and: fairtrial run"
        )
    return lines
