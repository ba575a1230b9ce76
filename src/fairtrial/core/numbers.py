"""Write numbers for people, the same way in every reason and report."""

from fairtrial.core.score import Scale


def figure(value: float | None, scale: Scale | None = None) -> str:
    """Three decimals for a score, and about three significant digits for an amount."""
    if value is None:
        return "–"
    unit = scale.unit if scale else None
    if unit == "USD":
        return money(value)
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if unit else 3
    return f"{value:,.{digits}f}" + (f" {unit}" if unit else "")


def figure_beside(value: float, limit: float) -> str:
    """With enough digits to tell it from a limit that it is close to."""
    for digits in range(0 if abs(value) >= 100 else 3, 10):
        shown = round(value, digits)
        if shown and (shown - limit) * (value - limit) > 0:
            return f"{value:,.{digits}f}"
    return f"{value:g}"


def money(dollars: float) -> str:
    if dollars == 0 or abs(dollars) >= 1:
        return f"${dollars:,.2f}"
    return f"${dollars:.4f}" if abs(dollars) >= 0.001 else f"${dollars:.6f}"


def count_of(count: float, noun: str) -> str:
    """`1 case`, `2,000 cases`."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def signed(value: float | None, scale: Scale | None = None) -> str:
    """A difference, with its sign."""
    if value is None:
        return "–"
    return ("-" if value < 0 else "+") + figure(abs(value), scale)


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return "–"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def whole(number: float) -> int | float:
    """A count as an `int` if it is one, so that JSON says `80` and not `80.0`."""
    return number if number % 1 else int(number)
