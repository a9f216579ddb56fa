"""From a model's output, of shape (row, value), to decisions, to a score for each, and to continuous outputs."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from stlwatch.signals import LARGEST_VALUE, Floats, Ints, number_text
from stlwatch.simulators.custom.spec import ModelEntry, quoted

MOST_STRAY_LABELS = 2
"""A model may have a label or two for rows that it cannot judge. With more, its output is something else."""


class NotFiniteError(ValueError):
    def __init__(self, what: str, row: int) -> None:
        super().__init__(f"it gave {what}")
        self.row = row


def finite(values: Floats, what: str) -> Floats:
    if not np.abs(values).max(initial=0) <= LARGEST_VALUE:
        row = int((np.abs(values) <= LARGEST_VALUE).all(axis=1).argmin())
        raise NotFiniteError(f"{what} that is not a finite number", row)
    return values


def check_width(output: np.ndarray, names: Sequence[str]) -> None:
    if output.dtype.kind not in "fiub" or output.shape[1] != len(names):
        found = f"{output.shape[1]} a row" if output.dtype.kind in "fiub" else "text"
        raise ValueError(
            f"it gave {found}, not a number for each of the outputs {quoted(names)}; check them and output"
        )


def continuous_outputs(output: np.ndarray, names: Sequence[str]) -> Floats:
    if not names:
        return np.empty((len(output), 0))
    check_width(output, names)
    return finite(output.astype(np.float64), "an output")


def may_be_labels(output: np.ndarray) -> bool:
    """Whether several values a row could be positions, as a ranking or several actions are, and not scores."""
    if output.shape[1] == 1 or output.dtype.kind not in "fiub":
        return False
    if output.dtype.kind != "f":
        return True
    # Floats with a single 1 in each row are probabilities.
    is_position = (output == np.rint(output)) & (output >= 0) & (output < output.shape[1])
    return bool(is_position.all() and output.any() and (output.sum(axis=1) != 1).any())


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
        self.pick, self.decisions, self._labels = entry.pick, decisions, entry.labels
        self.thresholds = np.array(entry.threshold or [])
        keys = [label_key(label) for label in entry.labels or decisions]
        self._index = {key: at for at, key in enumerate(keys)}
        # A number is a position, unless it could be taken for a name.
        if not entry.labels and not any(name.lstrip("-").isdigit() for name in decisions):
            self._index = {str(at): at for at in range(len(keys))} | self._index
        positions = [str(at) for at in range(len(keys))]
        if not classes and entry.labels and sorted(keys) == sorted(positions):
            classes = positions
        self.order = np.array([self._decision_of(label) for label in classes] or range(len(keys)))
        """The decision of each of the model's scores, or of each band between thresholds."""
        self._needs_order = bool(entry.labels) and not classes

    def decide(self, output: np.ndarray) -> Ints:
        if self.takes_labels(output):
            if output.shape[1] != 1:
                raise ValueError(f'it gave {output.shape[1]} values a row, not a label; is pick = "max" meant?')
            return self.label_decisions(output[:, 0])
        if self.pick == "threshold":
            bands = self.thresholds.searchsorted(self._level(output))
            return self.order[bands] if output.shape[1] == 1 else bands
        scores = self._checked(output, len(self.order))
        return self.order[scores.argmin(axis=1) if self.pick == "min" else scores.argmax(axis=1)]

    def check(self, probed: np.ndarray, whole: np.ndarray | None = None) -> None:
        """Raises ValueError if what the model gives for made-up rows does not fit the pick.

        `whole` is what it gives for rows of whole numbers, if it may be passing a signal on as its label.
        """
        # Made-up rows may give no number, so only the output's form is tried here.
        self.decide(probed[:0])
        if self.pick is None and may_be_labels(probed):
            raise ValueError(
                f"it gives {probed.shape[1]} whole numbers a row, which could be scores or labels; if they are scores, "
                'set pick = "max" or "min", and else set output to one that is a single label'
            )
        if self.pick == "threshold" and is_label(probed):
            seen, halves = set(probed[:, 0].tolist()), np.arange(len(self.thresholds)) + 0.5
            # Cuts halfway between the labels, or on them, give the labels back, and so do no harm.
            is_harmless = any(np.array_equal(self.thresholds, cuts) for cuts in (halves, halves - 0.5))
            if len(seen) > 1 and seen <= set(range(len(self.decisions))) and not is_harmless:
                raise ValueError('it gives labels, and a threshold needs a score or a probability; use pick = "label"')
        if self.takes_labels(probed):
            self._check_labels((probed if whole is None or is_label(probed) else whole)[:, 0])

    def _check_labels(self, labels: np.ndarray) -> None:
        seen = {label_key(label): label for label in dict.fromkeys(labels.tolist()) if label == label}
        strays = [label for key, label in seen.items() if key not in self._index]
        if not strays:
            return
        given = {self._index[key] for key in seen if key in self._index}
        is_score = any(isinstance(label, float) and not label.is_integer() for label in strays)
        is_many = len(strays) > MOST_STRAY_LABELS and labels.dtype.kind in "fiu"
        if is_score or (is_many and self.pick is None):
            some = ", ".join(f"{label:.3g}" for label in strays[:3])
            raise ValueError(
                f"it gives values such as {some}, which are no decision's label; if it is a score, set threshold, "
                'and else set pick = "label" and list its label for each decision in labels'
            )
        # Labels that count from 1, or are -1 and 1, leave a decision out and would be read as other decisions.
        is_shifted = len(given) < len(self.decisions) and not (self._labels or is_many)
        if len(seen) > 1 and (is_shifted or not (given or is_many)):
            self._decision_of(strays[0])

    def scores(self, output: np.ndarray) -> Floats:
        """Of shape (row, decision), higher meaning more favoured. Under thresholds, the depth within each band."""
        order = self.order
        if self.pick == "threshold":
            level, edges = self._level(output)[:, None], np.concatenate([[-np.inf], self.thresholds, [np.inf]])
            own = np.minimum(level - edges[:-1], edges[1:] - level)
            order = order if output.shape[1] == 1 else np.arange(2)
        else:
            own = self._checked(output, len(order)) * (-1.0 if self.pick == "min" else 1.0)
        # A decision that the model never learned ranks last.
        scores = np.repeat(own.min(axis=1, keepdims=True).astype(np.float64), len(self.decisions), axis=1)
        scores[:, order] = own
        return scores

    def takes_labels(self, output: np.ndarray) -> bool:
        return self.pick == "label" or (self.pick is None and is_label(output))

    def fits(self, output: np.ndarray) -> bool:
        """Whether an output has the width that the pick reads."""
        if self.pick == "label":
            return output.shape[1] == 1
        if self.pick == "threshold":
            return output.dtype.kind == "f" and output.shape[1] in (1, 2 if len(self.order) == 2 else 1)
        return self.takes_labels(output) or output.shape[1] == len(self.order)

    def _level(self, output: np.ndarray) -> Floats:
        """The one value; or, of two scores, that of the second decision."""
        if output.shape[1] == len(self.order) == 2:
            return self._checked(output, 2)[:, self.order.argmax()].astype(np.float64)
        return self._checked(output, 1)[:, 0].astype(np.float64)

    def _checked(self, output: np.ndarray, width: int) -> np.ndarray:
        if output.dtype.kind not in "fiub":
            raise ValueError('it gave text, not scores; is pick = "label" meant?')
        if (found := output.shape[1]) != width:
            if self.pick == "threshold":
                raise ValueError(f'it gave {found} values a row, and a threshold needs one; is pick = "max" meant?')
            advice = 'is pick = "label" or "threshold" meant?' if found == 1 else "check decisions and output"
            raise ValueError(f"it gave {found} a row, not a score per decision, of which there are {width}; {advice}")
        if self._needs_order:
            raise ValueError("its scores have no names, so labels must give each decision's position, from 0")
        if np.isnan(output).any():
            raise NotFiniteError("a score that is not a number", int(np.isnan(output).any(axis=1).argmax()))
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
                f"it gives the label {label!r}, which is none of {quoted(self._labels or self.decisions)}; "
                "list its label for each decision in labels"
            )
        return index
