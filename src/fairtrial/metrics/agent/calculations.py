"""Check the calculations that an agent writes out, such as `($166 + $126) × 2 = $584`."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal

_PLAIN = str.maketrans({"×": "*", "÷": "/", "−": "-", **dict.fromkeys("$€£,")})
_EQUATION = re.compile(r"([\d(][-+*/\d.() ]{2,120})= ?-?(\d+(?:\.\d+)?)")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_OPERATORS: dict[type[ast.operator], Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def right_calculations(text: str) -> Iterator[tuple[list[Decimal], Decimal]]:
    """Yield the operands and the result of each calculation that is right to the cent."""
    for working, stated in _EQUATION.findall(text.replace("**", "").translate(_PLAIN)):
        if working.count("(") > working.count(")"):  # The whole equation is in brackets.
            working = working.partition("(")[2]
        try:
            value = _value(ast.parse(working.strip(), mode="eval").body)
        except (SyntaxError, ValueError, ArithmeticError):
            continue
        if abs(abs(value) - Decimal(stated)) < Decimal("0.01"):
            yield list(map(Decimal, _NUMBER.findall(working))), Decimal(stated)


def _value(node: ast.expr) -> Decimal:
    if isinstance(node, ast.Constant):
        return Decimal(str(node.value))
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    raise ValueError("not arithmetic")
