"""Reads a system's TOML file, and finds the files that it names."""

import re
import tomllib
from pathlib import Path

from pydantic import ValidationError

from stlwatch.errors import InputError, first_problem
from stlwatch.simulators.custom.spec import SystemFile

MAX_BYTES = 1 << 20
BACKSLASH_ADVICE = "write a Windows path with forward slashes, or in 'single quotes'"


def read_description(path: Path) -> SystemFile:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a system's file holds at most {MAX_BYTES >> 20} MB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not TOML in UTF-8; save the file as UTF-8") from error
    return parse_description(text, path)


def parse_description(text: str, path: Path) -> SystemFile:
    text = re.sub(r"\r\n?", "\n", text)
    try:
        return SystemFile.model_validate(tomllib.loads(text))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}") from error
    except RecursionError as error:
        raise InputError(f"{path}: not TOML that can be read: its lists or tables nest too deeply") from error
    except ValueError as error:
        raise InputError(f"{path}: not TOML: {error}{_advice(text, str(error))}") from error


def _advice(text: str, message: str) -> str:
    if not (place := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    causes = {
        r"\\": BACKSLASH_ADVICE,
        r"[\u201c\u201d\u2018\u2019]": 'use straight quotes, as in "text"',
        r"[\u00a0\u200b]": "retype the spaces, one of which is not a plain one",
        r"=\s*-?\d+,\d+\s*(#|$)": "write numbers with a decimal point",
        r"^[^=\"'\[]*(\w\s+\w|[^\w\s.=-]|[^\x00-\x7f])[^=]*=": "put a name with spaces, signs or accents in quotes",
        r"=\s*[^\W\d]": "put text in quotes, and write true and false in lower case",
    }
    advice = next((f"; {advice}" for pattern, advice in causes.items() if re.search(pattern, line[:200])), "")
    return f", in: {line[:80]}{advice}"


def find_file(folder: Path, written: str) -> Path:
    """A path as written on any system: with either slash, and in any letter case."""
    if re.search(r"[\x00-\x1f]", written):
        raise ValueError(f"{written!r} has a backslash that TOML read as an escape; {BACKSLASH_ADVICE}")
    path = folder
    for part in Path(written.strip().replace("\\", "/")).expanduser().parts:
        exact = path / part
        others = [] if exact.exists() or not path.is_dir() else list(path.iterdir())
        alike = [other for other in others if other.name.casefold() == part.casefold()]
        path = alike[0] if len(alike) == 1 else exact
    if not path.is_file():
        raise ValueError(f"there is no file {path}; a path starts from the folder of the TOML file")
    return path
