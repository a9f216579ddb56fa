"""Aircraft state vectors and DAIDALUS scenarios, read as ACAS Xu encounters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import NOT_REPORTED, Batch
from stlwatch.monitor.inputs.batches import Piece, is_sound, joined, taken
from stlwatch.monitor.inputs.fields import TIME_NAMES, Fields, first_named
from stlwatch.monitor.inputs.formats.readers import Reader
from stlwatch.monitor.inputs.layouts import wide
from stlwatch.monitor.inputs.units import split_unit
from stlwatch.names import plain_name
from stlwatch.signals import Signal
from stlwatch.system import System

ENCOUNTER_SIGNALS = ("rho", "theta", "psi", "v_own", "v_int", "tau")
NAMES = {
    "stream": ("aircraft", "icao24", "icao", "hex", "flight_id", "callsign", "name", "id", "stream"),
    "time": (*TIME_NAMES, "time_position"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long", "lng"),
    "groundspeed": ("groundspeed", "ground_speed", "gs", "velocity", "speed"),
    "track": ("track", "trk", "true_track", "heading"),
    "altitude": ("altitude", "alt", "baroaltitude", "baro_altitude", "alt_baro", "geoaltitude", "geo_altitude", "sz"),
    "vertical_rate": ("vertical_rate", "vertrate", "vs", "baro_rate", "vz"),
    **{name: (name,) for name in ("sx", "sy", "vx", "vy")},
    "on_ground": ("onground", "on_ground"),
}
AVIATION_UNITS = {"groundspeed": "knot", "altitude": "ft", "vertical_rate": "ft/min"}
AVIATION_UNITS |= {"sx": "nmi", "sy": "nmi", "vx": "knot", "vy": "knot"}
OPENSKY_UNITS = {"groundspeed": "m/s", "altitude": "m", "vertical_rate": "m/s"}
MOST_REPORTS = 20_000_000


def reads_encounters(system: System) -> bool:
    return bool(system.signals) and all(signal.name in ENCOUNTER_SIGNALS for signal in system.signals)


def track_columns(labels: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str] | None:
    """Each field of a report as --column would name it, with its unit. None unless these labels are of tracks."""
    given = {plain_name(field): source for field, source in renamed.items()}
    if "aircraft" in given:
        given["stream"] = given.pop("aircraft")
    found = {field: label for field, names in NAMES.items() if (label := first_named(names, labels))} | given
    placed = found.keys() >= {"latitude", "longitude"} or found.keys() >= {"sx", "sy"}
    if not labels or not placed or not found.keys() <= NAMES.keys():
        return None
    usual = OPENSKY_UNITS if plain_name(found.get("groundspeed", "")) == "velocity" else AVIATION_UNITS
    for field in usual.keys() & found.keys():
        label = first_named([plain_name(found[field])], labels) or found[field]
        found[field] = label if split_unit(label)[1] else f"{label} [{usual[field]}]"
    return found


def read_tracks(reader: Reader, system: System, columns: Mapping[str, str], notes: list[str]) -> Iterator[Piece]:
    from stlwatch.simulators import encounters

    flat, by_axis = "latitude" not in columns, "groundspeed" not in columns and "vx" in columns
    needed = {
        *(("sx", "sy") if flat else ("latitude", "longitude")),
        *(("vx", "vy") if by_axis else ("groundspeed", "track")),
    }
    # A column that is there must have a value: an unknown altitude is not sea level.
    needed |= columns.keys() & {"altitude", "vertical_rate"}
    signals = [signal if signal.name in needed else replace(signal, default=0.0) for signal in encounters.REPORTED]
    signals.append(Signal("on_ground", default=0.0))
    fields = Fields(
        replace(system, name="a track", signals=tuple(signals), decisions=()), {"stream": "aircraft", **columns}
    )
    found = fields.match(reader.labels)
    if lacking := fields.lacking(found):
        raise fields.no_column(reader.place, lacking, reader.labels)
    reports = _reports(wide.wide(reader, fields, found), fields, reader.place, notes)
    width = len(system.signals)
    faulty = taken(reports, np.flatnonzero(~is_sound(reports)))
    waiting = [replace(faulty, values=np.zeros((len(faulty), width)))]
    reports = taken(reports, np.flatnonzero(is_sound(reports)))
    # DAIDALUS lists the ownship first.
    ownship = int(reports.streams[0]) if len(reports) and split_unit(found["stream"])[0] == "NAME" else None
    chosen, paired = [ENCOUNTER_SIGNALS.index(signal.name) for signal in system.signals], set()
    states = encounters.states_of(reports.values, flat, by_axis)
    for met in (
        encounters.encounters(reports.streams, reports.times, states, system.period, ownship) if len(reports) else ()
    ):
        pairs, streams = np.unique(met.own * len(reports.names) + met.intruder, return_inverse=True)
        names = [" vs ".join(reports.names[at] for at in divmod(pair, len(reports.names))) for pair in pairs.tolist()]
        paired.update(names)
        values, reported = np.ascontiguousarray(met.values[:, chosen]), np.full(len(streams), NOT_REPORTED)
        waiting.append(Batch(names, streams, met.times, values, reported, lambda _: reader.place))
        if paired:
            yield joined(waiting), met.share
            waiting = []
    if not paired:
        cause = f"; {faulty.where(0)}: {faulty.problems[0]}" if len(faulty) else ""
        raise InputError(f"{reader.place}: no two aircraft are in the air at one time, so there is no encounter{cause}")
    notes.append(
        f"paired {len(reports):,} reports of {len(np.unique(reports.streams)):,} aircraft into {len(paired):,} "
        f"encounter{'s' * (len(paired) > 1)}, with a sample every {system.period:g} s"
    )


def _reports(pieces: Iterator[Piece], fields: Fields, place: str, notes: list[str]) -> Batch:
    """All of them, since tracks are as often stored one after another as in order of time."""
    batches: list[Batch] = []
    needed, unused = [name in fields.required for name in fields.signals], 0
    for batch, _ in pieces:
        idle = is_sound(batch) & (np.isnan(batch.values[:, needed]).any(axis=1) | (batch.values[:, -1] > 0))
        unused += int(idle.sum())
        batch = taken(batch, np.flatnonzero(~idle))
        np.copyto(
            batch.values, [fields.defaults.get(name, np.nan) for name in fields.signals], where=np.isnan(batch.values)
        )
        absurd = (
            (np.abs(batch.values[:, 0]) > 90) | (np.abs(batch.values) > 1e7).any(axis=1) | ~(np.abs(batch.times) < 1e11)
        )
        reason = "no aircraft has this position, speed or time; latitude and longitude are in degrees"
        batches.append(
            replace(batch, problems=dict.fromkeys(np.flatnonzero(absurd).tolist(), reason) | dict(batch.problems))
        )
        if sum(map(len, batches)) > MOST_REPORTS:
            raise InputError(f"{place} has over {MOST_REPORTS:,} reports; split it by time or by region")
    if not batches:
        raise InputError(f"{place} has no records")
    if unused:
        notes.append(f"left out {unused:,} reports that are from the ground, or lack a value")
    return joined(batches)
