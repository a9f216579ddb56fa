"""Formulas from text. Users' text never reaches rtamt, which imports modules that a formula names."""

from functools import cache, lru_cache
from typing import Any

from lark import Lark, UnexpectedInput

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.formula import Formula, Lookback, Term
from stlwatch.names import TERMINALS, unquoted

MAX_CHARACTERS = 4096
GRAMMAR = r"""
    start: "true"i | term (("and"i | "&&" | "&") term)*
    ?term: OPERATOR "[" INT ("," | ":") INT "]" "(" comparison ")" -> temporal
         | comparison
         | "(" term ")"
    comparison: (NAME | QUOTED) RELATION [SIGN] NUMBER
    OPERATOR.2: /(once|historically)(?=\s*\[)/i
    RELATION: "<" | ">"
    %import common.INT
"""


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR + TERMINALS, parser="lalr")


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> Formula:
    """
    >>> str(parse_formula("rho > 3.5e3 AND historically[1:2](psi < -1.2)"))
    'once[0,0](rho > 3500) and historically[1,2](psi < -1.2)'
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a formula has at most {MAX_CHARACTERS:,} characters")
    try:
        return Formula.of(map(_term, _parser().parse(text).children))
    except UnexpectedInput as error:
        raise InputError(
            f"cannot read the formula at character {error.column}; write strict comparisons "
            'joined by "and", as in: once[0,3](x > 1) and historically[1,2](y < -2.5)'
        ) from error
    except ValueError as error:
        raise InputError(str(error)) from error


def _term(node: Any) -> Term:
    once, lookback = True, Lookback(0, 0)
    if node.data == "temporal":
        operator, newest, oldest, node = node.children
        once, lookback = str(operator).lower() == "once", Lookback(int(str(newest)), int(str(oldest)))
    name, relation, sign, number = node.children
    threshold = float(number) if sign in (None, "+") else -float(number)
    return Term(unquoted(str(name)), once, lookback, relation == ">", threshold)
