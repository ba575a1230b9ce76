"""The figures that every tracker is sent."""

from fairtrial import evaluate
from fairtrial.features.exchange.trackers import figures


def test_every_figure_is_a_number_and_counts_by_flag_have_names_of_their_own(project):
    def search(question):
        return []

    target = {"function": str, "contexts": search}
    report = evaluate(["a", "b"], target, ["latency"]).report

    found = figures(report, "default")

    assert all(type(value) in (int, float) for value in found.values())
    assert found["run", "trials", "flags", "retriever_not_called"] == 2
