"""What each limit of --fail-on is held against."""

from collections.abc import Mapping, Sequence
from typing import Any

from stlwatch.explainer.anchors.wording import percent
from stlwatch.monitor.versions.gates import Finding

DIFF_LIMITS = ("disagreement", "in-traffic", "beyond-traffic", "rule", "violation", "reversal")
REPLAY_LIMITS = ("drift", "violation", "mismatch", "unknown", "rejected")
Fields = Mapping[str, Any]
Findings = dict[str, Sequence[Finding] | str]


def diff_findings(diff: Fields) -> Findings:
    """From a diff's JSON."""
    inside = [_share(diff["differing"], diff["windows"], "windows of the traffic are decided differently")]
    beyond, probe, rules, loop = [], diff["probe"], diff["rules"], diff["closed_loop"]
    if probe:
        beyond = [_share(probe["differing"], probe["draws"], "inputs beyond the traffic are decided differently")]
    found: Findings = {
        "disagreement": inside + beyond,
        "in-traffic": inside,
        "beyond-traffic": beyond or "a model with state, or a recorded one, cannot be asked beyond the traffic",
        "rule": "no baseline was given",
        "violation": "the versions were not run in a simulator",
        "reversal": "the versions were not run in a simulator",
    }
    if rules:
        lost = _share(len(rules["lost"]), rules["checked"], "rules of the baseline are no longer met")
        found["rule"] = [lost] if rules["checked"] else "no rule of the baseline could be checked"
    if loop:
        old, new, samples = loop["old"], loop["new"], loop["streams"] * loop["steps"]
        # One requirement's gain does not pay for another's loss.
        began, failing = (
            sum(max(0, count - old[key].get(name, 0)) for name, count in new[key].items())
            for key in ("violations", "failing")
        )
        words = f"the new version has {began:,} more violations, and fails on {percent(failing / samples)} more samples"
        words = words if began or failing else "the new version has no more violations than the old"
        # A violation that only lasts longer is one too.
        lacking = sorted(old["failing"].keys() - new["failing"].keys())
        doubt = f'the new version lacks what "{lacking[0]}" reads' if lacking else ""
        violations = [Finding(max(began, bool(failing)), failing / samples, words, doubt)]
        found["violation"] = violations if old["failing"] or new["failing"] else "neither version has requirements"
        more = max(0, new["reversals"] - old["reversals"])
        words = f"the new version has {more:,} more reversals, which is {percent(more / samples)} of the samples"
        found["reversal"] = [Finding(more, more / samples, words)]
    return found


def replay_findings(status: Fields, reported: int, drifted: int) -> Findings:
    """`reported` decisions were checked against the model's, and `drifted` samples came while drift was open."""
    events, samples, drift = status["events"], status["samples"], status["drift"]
    verdicts = {
        name: sum(own[name] for own in status["requirements"].values()) for name in ("holds", "fails", "unknown")
    }
    failing = verdicts["fails"] + status["guard"].get("violation", 0)
    judged = verdicts["holds"] + verdicts["fails"] + sum(status["guard"].values())

    episodes, share = events.get("drift", 0), min(1.0, drifted / samples)
    words = f"{_counted(episodes, 'drift event')}, with {percent(share)} of the samples in drift"
    doubt = drift["lacking"][0] if drift["state"] == "uncalibrated" and drift["lacking"] else ""
    found: Findings = {"drift": [Finding(episodes, share, words, doubt)]}

    violations, share = events.get("violation", 0), failing / max(1, judged)
    words = f"{_counted(violations, 'violation')}, with {percent(share)} of {judged:,} verdicts failing"
    lack = "the system has no requirements"
    doubt = "" if judged else "every verdict is unknown"
    found["violation"] = [Finding(violations, share, words, doubt)] if judged or status["requirements"] else lack
    unknown = _share(verdicts["unknown"], sum(verdicts.values()), "verdicts of requirements are unknown")
    found["unknown"] = [unknown] if status["requirements"] else lack

    mismatches = _share(events.get("mismatch", 0), reported, "recorded decisions are not the model's")
    found["mismatch"] = [mismatches] if reported else "no recorded decision could be checked against a model"
    found["rejected"] = [_share(status["rejected"], samples + status["rejected"], "records were rejected")]
    return found


def _share(count: int, total: int, words: str) -> Finding:
    share = count / max(1, total)
    return Finding(count, share, f"{count:,} of {total:,} {words}" + f" ({percent(share)})" * bool(count))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
