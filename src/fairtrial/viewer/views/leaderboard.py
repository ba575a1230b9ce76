"""A run's variants, ranked; and their quality against what they spend."""

from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.viewer.results import kept_leaderboard
from fairtrial.viewer.visit import Page, Visit


def show(visit: Visit) -> Page:
    run = visit.run()
    leaderboard = kept_leaderboard(run, visit.text("profile", DEFAULT_PROFILE))
    return Page("leaderboard.html", {"run": run, "leaderboard": leaderboard})
