"""A run: its verdict, its metrics, and the grid of its cases."""

from fairtrial.analysis.overview import slice_keys, slices_by
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.store.queries import find_cases
from fairtrial.viewer.export import run_page
from fairtrial.viewer.grid import filters_of, query_of, rows_at, sorts_of
from fairtrial.viewer.pages import as_bytes
from fairtrial.viewer.request import File, Page, PageRequest
from fairtrial.viewer.results import cached_leaderboard, results_of

CASES_A_PAGE = 50


def show(request: PageRequest) -> Page:
    run, paging = request.run(), request.page(CASES_A_PAGE)
    positions = list(find_cases(run, query_of(request, run), paging.skip, paging.size + 1))
    grid = {
        "rows": list(rows_at(run, positions[: paging.size])),
        "paging": paging,
        "more": len(positions) > paging.size,
        "sorts": sorts_of(run),
        "filters": filters_of(request),
    }
    return Page("run.html", results_of(run) | grid)


def export(request: PageRequest) -> File:
    run = request.run()
    return File(as_bytes(run_page(run)), "text/html; charset=utf-8", f"report-{run.id}.html")


def show_slices(request: PageRequest) -> Page:
    run = request.run()
    keys = slice_keys(run)
    key = request.text("key").strip() or next(iter(keys), None)
    sliced = slices_by(run, key) if key else None
    return Page("slices.html", {"run": run, "keys": keys, "sliced": sliced})


def show_leaderboard(request: PageRequest) -> Page:
    run = request.run()
    leaderboard = cached_leaderboard(run, request.text("profile", DEFAULT_PROFILE))
    return Page("leaderboard.html", {"run": run, "leaderboard": leaderboard})
