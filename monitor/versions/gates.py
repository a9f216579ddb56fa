"""Limits that fail a CI job, and their outcomes as lines and as JUnit XML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree import ElementTree

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.wording import listed, percent

Fields = Mapping[str, Any]
NOT_IN_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True, slots=True)
class Limit:
    """The most that passes: a count, or a share."""

    name: str
    most: float = 0
    is_share: bool = False

    def __str__(self) -> str:
        return (
            f"{self.name}:{100 * self.most:g}%" if self.is_share else f"{self.name}:{self.most:.0f}".removesuffix(":0")
        )


@dataclass(frozen=True, slots=True)
class Finding:
    """What a limit is held against."""

    count: int
    share: float
    words: str
    doubt: str = ""
    """Why even a low count is no pass."""


@dataclass(frozen=True, slots=True)
class Gate:
    limit: str
    outcome: Literal["passed", "failed", "skipped"]
    summary: str


def parse_limits(texts: Sequence[str], names: Sequence[str]) -> list[Limit]:
    """
    >>> parse_limits(["drift, Mismatches:0.5%"], ["drift", "mismatch"])
    [Limit(name='drift', most=0, is_share=False), Limit(name='mismatch', most=0.005, is_share=True)]
    """
    limits = []
    for part in (part.strip() for text in texts for part in text.split(",")):
        word, colon, most = (each.strip() for each in part.lower().replace("_", "-").partition(":"))
        if not (name := next((name for name in names if word in (name, name + "s", name + "es")), None)):
            advice = "write a decimal point, not a comma" if word[:1].isdigit() else f"choose from {listed(names)}"
            raise InputError(f'--fail-on has no limit "{part}"; {advice}')
        if not colon or re.fullmatch(r"[0-9]{1,15}", most):
            limits.append(Limit(name, int(most or 0)))
        elif re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e-[0-9]+)? *%", most) and float(most[:-1]) <= 100:
            limits.append(Limit(name, float(most[:-1]) / 100, is_share=True))
        else:
            raise InputError(f'--fail-on "{part}": give a whole count or a percentage, as in {name}:10 or {name}:0.5%')
    return limits


def judge(limits: Sequence[Limit], findings: Mapping[str, Sequence[Finding] | str]) -> list[Gate]:
    """A name has its findings, each of which must pass, or the reason why there is nothing to judge.

    If no limit has anything to judge they all fail, since a job that checks nothing must not pass.
    """
    gates, is_idle = [], all(isinstance(findings[limit.name], str) for limit in limits)
    for limit in limits:
        if isinstance(found := findings[limit.name], str):
            gates.append(Gate(str(limit), "failed" if is_idle else "skipped", f"nothing to judge: {found}"))
            continue
        over = [each for each in found if (each.share if limit.is_share else each.count) > limit.most * (1 + 1e-12)]
        words = "; ".join(each.words for each in over or found)
        if over:
            allowed = percent(limit.most) if limit.is_share else f"{limit.most:,.0f}"
            gates.append(Gate(str(limit), "failed", f"{words}; the limit is {allowed}"))
        elif doubts := [each.doubt for each in found if each.doubt]:
            gates.append(Gate(str(limit), "failed", f"{words}, but that is no pass: {doubts[0]}"))
        else:
            gates.append(Gate(str(limit), "passed", words))
    return gates


def gate_lines(gates: Sequence[Fields]) -> list[str]:
    return [f"{gate['outcome'].replace('failed', 'FAILED')} {gate['limit']}: {gate['summary']}" for gate in gates]


def junit(suite: str, gates: Sequence[Fields], details: Sequence[str]) -> bytes:
    """A test case for each limit. A failure carries `details`, since many CI systems show nothing else."""

    def add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag, {k: NOT_IN_XML.sub("?", str(v)) for k, v in attributes.items()})
        element.text = NOT_IN_XML.sub("?", text)
        return element

    outcomes, text, root = [gate["outcome"] for gate in gates], "\n".join(details), ElementTree.Element("testsuites")
    counts = {"failures": outcomes.count("failed"), "errors": 0, "skipped": outcomes.count("skipped")}
    cases = add(root, "testsuite", "", name=suite, tests=len(gates), **counts)
    for gate in gates:
        case = add(cases, "testcase", classname=suite, name=gate["limit"])
        if gate["outcome"] == "failed":
            add(case, "failure", text, message=gate["summary"])
        elif gate["outcome"] == "skipped":
            add(case, "skipped", message=gate["summary"])
    add(cases, "system-out", text)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
