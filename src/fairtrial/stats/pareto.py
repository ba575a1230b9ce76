"""The Pareto front: the choices that no other beats on every measure."""

from collections.abc import Mapping, Sequence

from fairtrial.core.score import ROUNDING

Point = Sequence[float | None]


def pareto_front(points: Mapping[str, Point], higher_is_better: Sequence[bool]) -> list[str]:
    """The names of the undominated points, in the order given. It reads estimates, not intervals.

    A measure that no point has is left out. Otherwise a point with an unknown measure neither
    beats nor is beaten: an unknown cost is not a low one, nor a high one.
    """
    if any(len(point) != len(higher_is_better) for point in points.values()):
        raise ValueError(f"every point needs {len(higher_is_better)} measures")
    signs = {
        axis: 1 if higher else -1
        for axis, higher in enumerate(higher_is_better)
        if any(point[axis] is not None for point in points.values())
    }
    return [
        name
        for name, point in points.items()
        if not any(_dominates(other, point, signs) for other in points.values())
    ]


def _dominates(one: Point, other: Point, signs: Mapping[int, int]) -> bool:
    leads = []
    for axis, sign in signs.items():
        mine, theirs = one[axis], other[axis]
        if mine is None or theirs is None:
            return False
        if abs(mine - theirs) > ROUNDING * max(abs(mine), abs(theirs)):
            leads.append(sign * (mine - theirs) > 0)
    return bool(leads) and all(leads)
