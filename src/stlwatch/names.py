"""When two names are the same, and how a formula or an expression writes a name."""

import json
import re
import unicodedata
from functools import lru_cache

TERMINALS = r"""
    NAME: /[^\W\d][\w.]*/
    QUOTED: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/
    NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
    SIGN: /\+|[-\u2212](?!>)/
    %ignore /\s+/
"""
"""Shared by the lark grammars of anchors, requirements and expressions."""


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Names that are equal in this form cannot be told apart in a trace's header."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def decision_name(recorded: object) -> str:
    """Spreadsheets and data frames turn the decision 2 into 2.0.

    >>> [decision_name(each) for each in (2.0, " -1,00", "2.5", "v1.0")]
    ['2', '-1', '2.5', 'v1.0']
    """
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", str(recorded).strip())


def unquoted(name: str) -> str:
    """A name as formulas and expressions write it: bare, in 'single quotes', or as a JSON string. Raises ValueError."""
    if name.startswith('"'):
        try:
            return json.loads(name, strict=False)
        except ValueError:
            raise ValueError(f"a backslash in {name[:80]} starts no escape; write it twice") from None
    return re.sub(r"\\(['\\])", r"\1", name[1:-1]) if name.startswith("'") else name
