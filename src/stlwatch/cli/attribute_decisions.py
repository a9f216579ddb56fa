"""stlwatch attribute, on a system's decisions. Only that command imports this, and late."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.api.arrays import read_array, read_reference, write_array
from stlwatch.cli.attribution_text import decision_lines
from stlwatch.cli.common import options
from stlwatch.cli.common.printing import counted, explanation_lines, say, say_json
from stlwatch.errors import InputError
from stlwatch.explainer.attribution.settings import AttributionSettings
from stlwatch.monitor.query.attribution import EVERY_CELL, DecisionAttributor, FiringAttribution
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.storage.state_folder import stored_baseline
from stlwatch.simulators.catalog import load_system


class Decisions:
    """Attributes a system's decisions, and reports them."""

    def __init__(
        self, method: str, reference: str, tuning: dict[str, object], out: Path | None, plot: Path | None, as_json: bool
    ) -> None:
        self._method, self._reference, self._out, self._plot, self._as_json = method, reference, out, plot, as_json
        self._settings = AttributionSettings.model_validate(EVERY_CELL.model_dump() | tuning)

    def stored(self, folder: Path, decision_id: str) -> None:
        with closing(EventStore(folder)) as event_store:
            baseline, run, _ = stored_baseline(event_store)
            firing = event_store.firing(decision_id, len(baseline.system.signals))
        event, window = firing.event, firing.window[-baseline.system.window :]
        previous, decision = map(baseline.system.decisions.index, (event.previous, event.decision))
        attributor = DecisionAttributor(baseline, previous, self._chosen_reference(window.shape))
        found = attributor.attribute(window, decision, self._method, self._settings)
        anchor = asdict(firing.explain(baseline.explainer(run.search))[0])
        self._save(found.values, window, found)
        if self._as_json:
            say_json(asdict(found) | {"decision": event.decision, "explanation": anchor})
        else:
            say(*explanation_lines(anchor), "", *decision_lines(found))

    def of_windows(self, name: str, baseline_file: Path | None, previous: str | None, path: Path) -> None:
        system, given = load_system(name), read_array(path).astype(np.float64)
        shape, names = (system.window, len(system.signals)), system.decisions
        if given.shape[-2:] != shape or given.ndim > 3 or not given.size:
            signals = ", ".join(signal.name for signal in system.signals)
            raise InputError(
                f"{path} has shape {given.shape}; {system.name} takes windows of {shape[0]} rows of {signals}"
            )
        if previous is not None and previous not in names:
            raise InputError(f'--previous "{previous}" is none of {", ".join(names)}')
        baseline, windows = options.obtain_baseline(system, baseline_file)[0], given.reshape(-1, *shape)
        attributor = DecisionAttributor(baseline, names.index(previous or names[0]), self._chosen_reference(shape))
        decided = attributor.decide(windows).tolist()
        found = [
            attributor.attribute(*pair, self._method, self._settings) for pair in zip(windows, decided, strict=True)
        ]
        self._save(np.reshape([each.values for each in found], given.shape), windows[0], found[0])
        if self._as_json:
            say_json([asdict(each) | {"decision": names[at]} for each, at in zip(found, decided, strict=True)])
        else:
            say(f"{counted(len(found), 'window')}; the first gives {names[decided[0]]}.", *decision_lines(found[0]))

    def _chosen_reference(self, shape: tuple[int, ...]) -> Any:
        reference = read_reference(self._reference)
        if not isinstance(reference, str) and reference.shape not in (shape, (1, *shape)):
            raise InputError(f"{self._reference} has shape {reference.shape}; give one window, of shape {shape}")
        return reference if isinstance(reference, str) else reference.reshape(shape).astype(float)

    def _save(self, values: Any, window: np.ndarray, first: FiringAttribution) -> None:
        write_array(self._out, values)
        if self._plot:
            from stlwatch.explainer.attribution.pictures import draw_heat

            draw_heat(window, np.array(first.values), first.signals, first.note, self._plot)
