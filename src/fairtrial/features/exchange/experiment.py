"""Write one variant of a run as an experiment: a JSON document with a summary and every sample."""

from statistics import fmean
from typing import Any, TextIO

from fairtrial.analysis.report import report_on
from fairtrial.analysis.results import Report
from fairtrial.core.case import Trial
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import strict_json
from fairtrial.features.exchange.tables import flat_row
from fairtrial.store.stored_run import StoredRun


def write_experiment(run: StoredRun, out: TextIO, *, variant: str | None = None) -> None:
    """Write the experiment. A run with several variants needs `variant`."""
    chosen = _chosen(list(run.record.variants), variant)
    with run.snapshot():
        report = report_on(run)
        head = strict_json(_description(run, chosen)).removesuffix("}")
        summary = strict_json(_summary(report, chosen))
        out.write(f'{head},\n"results": {{"summary": {summary},\n"samples": [')
        trials = (trial for trial in run.trials() if trial.variant == chosen)
        for index, trial in enumerate(trials):
            out.write(f"{',' if index else ''}\n{strict_json(_sample(trial))}")
        out.write("\n]}}\n")


def _chosen(variants: list[str], variant: str | None) -> str:
    if variant is None and len(variants) == 1:
        return variants[0]
    if variant is None or variant not in variants:
        problem = (
            "an experiment holds one variant, and this run has several."
            if variant is None
            else f'this run has no variant "{variant}".{did_you_mean(variant, variants)}'
        )
        raise InputError(f"{problem} Give --variant one of: {', '.join(variants)}.")
    return variant


def _description(run: StoredRun, variant: str) -> dict[str, Any]:
    record = run.record
    return {
        "experiment_id": run.id if len(record.variants) == 1 else f"{run.id}-{variant}",
        "name": record.suite if len(record.variants) == 1 else f"{record.suite}-{variant}",
        "description": record.description,
        "dataset_name": record.suite,
        "model": record.variants[variant].model,
        "evaluators": list(record.metrics),
        "created_at": run.started_text,
        "tags": record.tags,
    }


def _summary(report: Report, variant: str) -> dict[str, Any]:
    result = report.variants[variant]
    # A latency or an error rate has no place in a mean of scores that run from 0, the worst, to 1.
    alike = [name for name, scale in report.scales.items() if (scale.worst, scale.best) == (0, 1)]
    means = {name: metric.value for name, metric in result.metrics.items()}
    averaged = {name: mean for name in alike if (mean := means[name]) is not None}
    return {
        "total_samples": result.trials.total - result.trials.not_run,
        "avg_score": fmean(averaged.values()) if averaged else None,
        "scores_by_evaluator": means,
        "cost_usd": result.usage.cost_usd,
        "duration_seconds": report.seconds,
        "averaged_evaluators": list(averaged),
        "intervals": {name: metric.model_dump() for name, metric in result.metrics.items()},
        "not_run": result.trials.not_run,
    }


def _sample(trial: Trial) -> dict[str, Any]:
    row = flat_row(trial, [])
    return {
        "sample_id": f"{row['case']}#{trial.repeat}" if trial.repeat else row["case"],
        "input": row.pop("input"),
        "output": row.pop("answer"),
        **({} if (ideal := row.pop("reference")) is None else {"ideal": ideal}),
        "scores": {
            name: {
                "key": name,
                "score": score.value,
                "comment": score.reason,
                "confidence": score.confidence,
                "status": score.status,
            }
            for name, score in trial.scores.items()
        },
        "metadata": trial.case.metadata | {"trial": row},
    }
