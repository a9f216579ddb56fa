"""A nested record as a flat one, whose labels are paths such as pose.position.x."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stlwatch.names import plain_name

DEEPEST = 16
LONGEST_PATH = 256
MOST_LABELS = 10_000
LONGEST_INDEXED_LIST = 64
STAMPS = (("sec", "nanosec"), ("secs", "nsecs"), ("sec", "nsec"), ("seconds", "nanos"))
"""How ROS 2, ROS 1 and Protobuf write a time in two parts."""
Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    value: Any
    paths: tuple[Path, ...]
    """Where it stands. A stamp has two: its seconds and its nanoseconds."""


def leaves_of(record: dict[str, Any], indexes_lists: bool) -> dict[str, Leaf]:
    """Kafka Connect's envelope is no part of a label. An item of a list has its index, as in position.0."""
    is_envelope = record.keys() == {"schema", "payload"} and type(record["payload"]) is dict
    leaves: dict[str, Leaf] = {}

    def visit(items: Iterable[tuple[Any, Any]], prefix: str, parent: Path) -> None:
        for key, value in items:
            label, path = f"{prefix}{key}", (*parent, key)
            may_descend = len(path) < DEEPEST and len(label) < LONGEST_PATH and len(leaves) < MOST_LABELS
            if type(value) is dict and (parts := _stamp_parts(value)):
                leaves[label] = Leaf(
                    seconds_of_stamp(*(float(value[each]) for each in parts)), tuple((*path, each) for each in parts)
                )
            elif type(value) is dict and value and may_descend:
                visit(value.items(), f"{label}.", path)
            else:
                leaves[label] = Leaf(value, (path,))
                if type(value) is list and indexes_lists and may_descend:
                    visit(enumerate(value[:LONGEST_INDEXED_LIST]), f"{label}.", path)

    visit((record["payload"] if is_envelope else record).items(), "", ("payload",) if is_envelope else ())
    return leaves


def seconds_of_stamp(seconds: Any, nanoseconds: Any) -> Any:
    return seconds + nanoseconds / 1e9


def _stamp_parts(value: dict[str, Any]) -> tuple[str, str] | None:
    parts = next((parts for parts in STAMPS if value.keys() == set(parts)), None) if len(value) == 2 else None
    return parts if parts and all(type(each) in (int, float) and abs(each) < 1e19 for each in value.values()) else None


def nested_options(lacking: Sequence[str], labels: Iterable[str]) -> str:
    """The options that would read lacking fields from paths that end in their names, if there are any."""
    paths = {plain_name(label.rpartition(".")[2]): label for label in reversed(list(labels)) if "." in label}
    return " ".join(f"--column {name}={paths[plain_name(name)]}" for name in lacking if plain_name(name) in paths)
