"""A requirement's text as a tree. Users' text never reaches rtamt, which misreads it and imports what it names."""

from functools import cache, lru_cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from stlwatch.errors import InputError
from stlwatch.names import TERMINALS, unquoted

MAX_CHARACTERS = 10_000
MAX_NESTING = 64
CONTEXT = 24
# Conditions and numbers share one grammar, since a bracket can open either. `meaning` tells them apart.
GRAMMAR = r"""
    ?start: implies
    ?implies: any (("implies"i | "->" | "=>" | "\u2192") implies)?
    ?any: all (("or"i | "||" | "|") all)*
    ?all: pair (("and"i | "&&" | "&") pair)*
    ?pair: prefixed ((SINCE | UNTIL) [bounds] prefixed)?
    ?prefixed: compare
        | ("not"i | "!") prefixed -> negate
        | (ONCE | HISTORICALLY | EVENTUALLY | ALWAYS) [bounds] prefixed -> temporal
    ?compare: sum (RELATION sum)*
    ?sum: product (SIGN product)*
    ?product: factor (TIMES factor)*
    ?factor: atom
        | SIGN factor -> signed
        | (PREV | NEXT) factor -> step
    ?atom: NUMBER -> number
        | (NAME | QUOTED) -> name
        | (TRUE | FALSE) -> truth
        | NAME "(" implies ("," implies)* ")" -> call
        | "(" implies ")"
    bounds: "[" bound ("," | ":") bound "]"
    bound: NUMBER [NAME]

    SINCE: "since"i
    UNTIL: "until"i
    ONCE: "once"i
    HISTORICALLY: "historically"i
    EVENTUALLY: "eventually"i
    ALWAYS: "always"i
    PREV: "prev"i
    NEXT: "next"i
    TRUE: "true"i
    FALSE: "false"i
    RELATION: /[<>!=]=|[<>\u2264\u2265\u2260]|=(?!>)/
    TIMES: "*" | "/"
"""


class Syntax:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the formula has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        self.text = text
        try:
            self.tree: Tree = _parsed(text)
        except UnexpectedCharacters as error:
            advice = "close the quote" if error.char in "\"'" else "put a name in quotes if it has such a character"
            raise self.error(error.pos_in_stream or 0, f"{error.char!r} has no meaning here; {advice}") from None
        except UnexpectedToken as error:
            ended = error.token.type == "$END"
            found = "the formula ends" if ended else f'found "{error.token[:CONTEXT]}"'
            place = len(text.rstrip()) if ended else error.token
            raise self.error(place, f"{found}, but {_wanted(set(error.accepts or error.expected))}") from None
        level = [self.tree]
        for _ in range(MAX_NESTING):
            level = [child for tree in level for child in tree.children if isinstance(child, Tree)]
        if level:
            raise self.error(level[0], f"operators are nested more than {MAX_NESTING} deep; split the requirement")
        for token in self.tree.scan_values(lambda value: isinstance(value, Token)):
            try:
                unquoted(token)
            except ValueError as error:
                raise self.error(token, str(error)) from None

    def error(self, place: Tree | Token | int, problem: str) -> InputError:
        """Errors are one line, so a mark within the text stands in for a caret below it."""
        if isinstance(place, Tree):
            place = place.meta.start_pos
        at = (place.start_pos or 0) if isinstance(place, Token) else place
        before = ("..." if at > CONTEXT else "") + self.text[max(0, at - CONTEXT) : at]
        after = self.text[at : at + CONTEXT] + ("..." if len(self.text) > at + CONTEXT else "")
        return InputError(" ".join(f"at character {at + 1} of the formula, `{before} >>> {after}`: {problem}".split()))


@lru_cache(maxsize=64)
def _parsed(text: str) -> Tree:
    return _parser().parse(text)


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR + TERMINALS, parser="lalr", propagate_positions=True)


def _wanted(terminals: set[str]) -> str:
    if "NUMBER" in terminals and "NAME" in terminals:
        return "a signal, a number or a condition must come here"
    if "NUMBER" in terminals or not terminals & {"RPAR", "$END"}:
        return "bounds are written as [0,5] in samples or [0,2.5s] in time, and are never negative"
    closing = "a closing bracket" if "RPAR" in terminals else "the end"
    return f'an operator such as "and", or {closing}, must come here; put a name in quotes if it has a space'
