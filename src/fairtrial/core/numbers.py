"""Format numbers the same way in every reason and report."""

from fairtrial.core.score import Scale


def figure(value: float | None, scale: Scale | None = None) -> str:
    """Format a score with three decimals, and an amount with about three significant digits."""
    if value is None:
        return "–"
    unit = scale.unit if scale else None
    if unit == "USD":
        return money(value)
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if unit else 3
    return f"{value:,.{digits}f}" + (f" {unit}" if unit else "")


def figure_beside(value: float, limit: float) -> str:
    """Format a value with enough digits to show which side of a nearby limit the value is on."""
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
    """Format a count with a noun, as in `1 case` or `2,000 cases`."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def signed(value: float | None, scale: Scale | None = None) -> str:
    """Format a difference with a plus or minus sign."""
    if value is None:
        return "–"
    return ("-" if value < 0 else "+") + figure(abs(value), scale)


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return "–"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def whole(number: float) -> int | float:
    """Return a whole number as an `int`, so that JSON says `80` and not `80.0`."""
    return number if number % 1 else int(number)
