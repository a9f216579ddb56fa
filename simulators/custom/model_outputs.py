"""From a model's output, of shape (row, value), to decisions and to a score for each."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from stlwatch.signals import Floats, Ints, number_text
from stlwatch.simulators.custom.spec import ModelEntry, quoted


class NoScoreError(ValueError):
    def __init__(self, row: int) -> None:
        super().__init__("it gave a score that is not a number")
        self.row = row


def is_label(output: np.ndarray) -> bool:
    return output.dtype.kind != "f" and output.shape[1] == 1


def label_key(label: object) -> str:
    """Equal for 1, 1.0, "1" and True, and for names in any letter case."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip().casefold()
    with suppress(ValueError):
        return number_text(float(text))
    return {"false": "0", "true": "1"}.get(text, text)


class Picker:
    def __init__(self, entry: ModelEntry, decisions: Sequence[str], classes: Sequence[object] = ()) -> None:
        """`classes` are the labels of the model's scores, in their order, if it has any."""
        self._pick, self._decisions, self._labels = entry.pick, decisions, entry.labels
        self._thresholds = np.array(entry.threshold or [])
        keys = [label_key(label) for label in entry.labels or decisions]
        self._index = {key: at for at, key in enumerate(keys)}
        # A number is a position, unless it could be taken for a name.
        if not entry.labels and not any(name.lstrip("-").isdigit() for name in decisions):
            self._index = {str(at): at for at in range(len(keys))} | self._index
        positions = [str(at) for at in range(len(keys))]
        if not classes and entry.labels and sorted(keys) == sorted(positions):
            classes = positions
        self._order = np.array([self._decision_of(label) for label in classes] or range(len(keys)))
        """The decision of each of the model's scores, or of each band between thresholds."""
        self._needs_order = bool(entry.labels) and not classes

    def decide(self, output: np.ndarray) -> Ints:
        if self.takes_labels(output):
            if output.shape[1] != 1:
                raise ValueError(f'it gave {output.shape[1]} values a row, not a label; is pick = "max" meant?')
            return self.label_decisions(output[:, 0])
        if self._pick == "threshold":
            bands = self._thresholds.searchsorted(self._level(output))
            return self._order[bands] if output.shape[1] == 1 else bands
        scores = self._checked(output, len(self._order))
        return self._order[scores.argmin(axis=1) if self._pick == "min" else scores.argmax(axis=1)]

    def scores(self, output: np.ndarray) -> Floats:
        """Of shape (row, decision), higher meaning more favoured. Under thresholds, the depth within each band."""
        order = self._order
        if self._pick == "threshold":
            level, edges = self._level(output)[:, None], np.concatenate([[-np.inf], self._thresholds, [np.inf]])
            own = np.minimum(level - edges[:-1], edges[1:] - level)
            order = order if output.shape[1] == 1 else np.arange(2)
        else:
            own = self._checked(output, len(order)) * (-1.0 if self._pick == "min" else 1.0)
        # A decision that the model never learned ranks last.
        scores = np.repeat(own.min(axis=1, keepdims=True).astype(np.float64), len(self._decisions), axis=1)
        scores[:, order] = own
        return scores

    def takes_labels(self, output: np.ndarray) -> bool:
        return self._pick == "label" or (self._pick is None and is_label(output))

    def fits(self, output: np.ndarray) -> bool:
        """Whether an output has the width that the pick reads."""
        if self._pick == "label":
            return output.shape[1] == 1
        if self._pick == "threshold":
            return output.dtype.kind == "f" and output.shape[1] in (1, 2 if len(self._order) == 2 else 1)
        return self.takes_labels(output) or output.shape[1] == len(self._order)

    def _level(self, output: np.ndarray) -> Floats:
        """The one value; or, of two scores, that of the second decision."""
        if output.shape[1] == len(self._order) == 2:
            return self._checked(output, 2)[:, self._order.argmax()].astype(np.float64)
        return self._checked(output, 1)[:, 0].astype(np.float64)

    def _checked(self, output: np.ndarray, width: int) -> np.ndarray:
        if output.dtype.kind not in "fiub":
            raise ValueError('it gave text, not scores; is pick = "label" meant?')
        if (found := output.shape[1]) != width:
            if self._pick == "threshold":
                raise ValueError(f'it gave {found} values a row, and a threshold needs one; is pick = "max" meant?')
            advice = 'is pick = "label" or "threshold" meant?' if found == 1 else "check decisions and output"
            raise ValueError(f"it gave {found} a row, not a score per decision, of which there are {width}; {advice}")
        if self._needs_order:
            raise ValueError("its scores have no names, so labels must give each decision's position, from 0")
        if np.isnan(output).any():
            raise NoScoreError(int(np.isnan(output).any(axis=1).argmax()))
        return output

    def label_decisions(self, labels: np.ndarray) -> Ints:
        if labels.dtype.kind == "O":
            listed = labels.tolist()
            known = {label: self._decision_of(label) for label in dict.fromkeys(listed)}
            return np.fromiter(map(known.__getitem__, listed), np.int64, len(listed))
        distinct = np.unique(labels)
        return np.array([self._decision_of(label) for label in distinct.tolist()], np.int64)[
            distinct.searchsorted(labels)
        ]

    def _decision_of(self, label: object) -> int:
        if (index := self._index.get(label_key(label))) is None:
            raise ValueError(
                f"it gives the label {label!r}, which is none of {quoted(self._labels or self._decisions)}; "
                "list its label for each decision in labels"
            )
        return index
