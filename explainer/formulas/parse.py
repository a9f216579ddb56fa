"""Formulas from text. Users' text never reaches rtamt, which imports modules that a formula names."""

import re
from functools import cache, lru_cache
from typing import Any

from lark import Lark, UnexpectedInput

from stlwatch.errors import InputError
from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.names import TERMINALS, unquoted

MAX_CHARACTERS = 4096
GRAMMAR = r"""
    start: "true"i | term (("and"i | "&&" | "&") term)*
    ?term: OPERATOR "[" INT ("," | ":") INT "]" "(" comparison ")" -> temporal
         | comparison
         | [SIGN] NUMBER RELATION (NAME | QUOTED) [RELATION [SIGN] NUMBER] -> between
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
    >>> str(parse_formula("1920 < rho < 3280"))
    'once[0,0](rho > 1920) and once[0,0](rho < 3280)'
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a formula has at most {MAX_CHARACTERS:,} characters")
    try:
        return Formula.of(term for node in _parser().parse(text).children for term in _terms(node))
    except UnexpectedInput as error:
        raise InputError(f"cannot read the formula at character {error.column}; {_fix(text)}") from error
    except ValueError as error:
        raise InputError(str(error)) from error


def _fix(text: str) -> str:
    bare = re.sub(r"\"[^\"]*\"|'[^']*'", "x", text)
    if relation := re.search("[<>]=|[\u2264\u2265]", bare):
        strict = "<" if relation[0] in ("<=", "\u2264") else ">"
        return f"write {strict} for {relation[0]}, since a rule's comparisons are strict"
    for opening, closing in ("()", "[]"):
        if excess := bare.count(opening) - bare.count(closing):
            return f'a "{closing if excess > 0 else opening}" is missing'
    if unit := re.search(
        r"(?i)(?<![\w.])\d[\d.]*(?:e[-+]?\d+)?\s*(?!(?:and|or|e[-+]?\d+)\b)((?:[^\W\d]|[°%])[^\s(),:\]]*)", bare
    ):
        return f'leave out the unit "{unit[1]}": a number is in its signal\'s own unit, and a bound counts samples'
    if re.search(r"(?i)\bor\b|\|", bare):
        return 'a rule has no "or"; score each side by itself'
    return 'write strict comparisons joined by "and", as in: 1 < x < 4 and historically[1,2](y < -2.5)'


def _terms(node: Any) -> list[Term]:
    once, lookback, comparisons = True, Lookback(0, 0), []
    if node.data == "temporal":
        operator, newest, oldest, node = node.children
        once, lookback = str(operator).lower() == "once", Lookback(int(str(newest)), int(str(oldest)))
    if node.data == "between":
        sign, number, relation, name, *rest = node.children
        comparisons.append((relation == "<", sign, number))
    else:
        name, *rest = node.children
    if rest[0] is not None:
        comparisons.append((rest[0] == ">", *rest[1:]))
    return [
        Term(unquoted(str(name)), once, lookback, above, float(number) if sign in (None, "+") else -float(number))
        for above, sign, number in comparisons
    ]
