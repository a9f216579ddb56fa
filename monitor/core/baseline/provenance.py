"""What a result was made from, so that whoever signs it off can tell that it is about their model and their data."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.system import System

SAMPLES = "the samples"
DECISIONS = "its decisions"
"""A function may load weights that no hashed file holds. Its decisions on the data still tell it from another."""
NOT_RECORDED = "not recorded"
LISTED_FILES = 4
TITLES = {"stlwatch": "stlwatch version", "old": "Old model", "new": "New model"}


class Provenance(BaseModel):
    model_config = ConfigDict(frozen=True)

    stlwatch: str
    model: dict[str, str]
    data: dict[str, str]
    """Both give a SHA-256 by name."""
    settings: dict[str, Any]
    system_file: str | None = None
    """The name of the system's file, for the rulebook. Its folder is left out, since a baseline may be shared."""

    @classmethod
    def of(
        cls, system: System, traffic: Traffic, files: Mapping[str, str], settings: SearchSettings, **more: object
    ) -> "Provenance":
        return cls(
            stlwatch=version("stlwatch"),
            model={**system.hashes, DECISIONS: array_hash(traffic.decisions)},
            data={**files, SAMPLES: array_hash(traffic.values[:, : len(system.measured)])},
            settings=settings.model_dump() | more,
            system_file=system.file.name if system.file else None,
        )


def array_hash(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def provenance_rows(fields: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Labels and texts, from any result's provenance."""
    rows: list[tuple[str, str]] = []
    for key, value in fields.items():
        title = TITLES.get(key, key.capitalize())
        if not value or isinstance(value, str):
            rows.append((title, value or NOT_RECORDED))
        elif key == "settings":
            rows.append((title, ", ".join(f"{name.replace('_', ' ')} {own}" for name, own in value.items())))
        else:
            rows += [(f"{title}: {name}", digest) for name, digest in _few(value).items()]
    return rows


def provenance_lines(fields: Mapping[str, Any]) -> list[str]:
    rows = provenance_rows(fields)
    width = max(len(label) for label, _ in rows)
    return [f"{label:{width}}  {text}" for label, text in rows]


def _few(hashes: Mapping[str, str]) -> Mapping[str, str]:
    """Many files get one hash: that of their sorted hashes, a line each."""
    files = {name: digest for name, digest in hashes.items() if name not in (SAMPLES, DECISIONS)}
    if len(files) <= LISTED_FILES:
        return hashes
    joint = hashlib.sha256("".join(f"{digest}\n" for digest in sorted(files.values())).encode()).hexdigest()
    return {f"{len(files):,} files": joint} | {name: hashes[name] for name in hashes if name not in files}
