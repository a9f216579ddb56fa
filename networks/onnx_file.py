"""A user's ONNX file, as its exporter left it: what it takes, what it gives, and how rows fit its inputs."""

import math
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from stlwatch.errors import ModelError
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.onnx_graph import ancestors, random_outputs, reads, tensors

Shape = tuple[int, ...]
MAX_BYTES = (2 << 30) - (1 << 20)
"""What protobuf can hold, less some room for the changes that batching makes."""


@dataclass(frozen=True, slots=True)
class Slot:
    """Where one row of data goes in an input."""

    shape: Shape
    """Of a call for one row."""
    batch_axis: int | None
    """An export for a fixed number of rows is that long on this axis."""

    @property
    def rows(self) -> int:
        return 1 if self.batch_axis is None else self.shape[self.batch_axis]

    def filled(self, rows: np.ndarray) -> np.ndarray:
        if (axis := self.batch_axis) is None:
            return rows.reshape(self.shape)
        stacked = rows.reshape(len(rows), *self.shape[:axis], *self.shape[axis + 1 :])
        return (
            np.ascontiguousarray(stacked.transpose(*range(1, axis + 1), 0, *range(axis + 1, stacked.ndim)))
            if axis
            else stacked
        )

    def emptied(self, filled: np.ndarray, count: int) -> np.ndarray:
        """The reverse of `filled`, for an output that is fed back into this slot: a row for each of `count` rows."""
        has_axes = self.batch_axis and filled.ndim == len(self.shape)
        return (np.moveaxis(filled, self.batch_axis or 0, 0) if has_axes else filled).reshape(count, -1)


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...] | None
    """None stands for a free length, or for a shape that the file leaves out."""

    def __str__(self) -> str:
        lengths = ", ".join("n" if length is None else str(length) for length in self.shape or ())
        return f'"{self.name}" of shape ({lengths})'

    def slot(self, row: Shape) -> Slot | None:
        """A row may be flattened and gain or lose axes of length 1. Its values keep their order."""
        if (declared := self.shape) is None:
            return Slot((1, *row), 0)
        # The batch is the first axis; or the second, as in recurrent layers; or a fixed number of rows; or absent.
        leading = declared[: 2 if len(declared) > 2 else 1]
        choices = [(axis, 1) for axis, length in enumerate(leading) if length in (None, 1)]
        choices += [(0, length) for length in declared[:1] if length]
        for axis, count in choices:
            if (rest := _spread(row, declared[:axis] + declared[axis + 1 :])) is not None:
                return Slot((*rest[:axis], count, *rest[axis:]), axis)
        whole = None if None in declared[:1] else _spread(row, declared)
        return None if whole is None else Slot(whole, None)

    def state_slot(self, rows: int) -> Slot | None:
        """For a recurrent input of an export for so many `rows`. None if the file leaves the state's size open."""
        if self.shape is None or self.shape.count(None) > 1:
            return None
        shape = tuple(length or rows for length in self.shape)
        axes = [axis for axis, length in enumerate(self.shape) if length == (None if None in self.shape else rows)]
        # PyTorch's recurrent layers keep (layer, batch, value).
        return Slot(shape, 1 if len(shape) == 3 and 1 in axes else next(iter(axes), None))


def _spread(row: Shape, declared: tuple[int | None, ...]) -> Shape | None:
    for lengths in ([length for length in row if length > 1], [math.prod(row)]):
        for axes in reversed(list(combinations(range(len(declared)), len(lengths)))):
            placed = dict(zip(axes, lengths, strict=True))
            shape = tuple(placed.get(axis, 1) for axis in range(len(declared)))
            if all(wanted in (None, length) for wanted, length in zip(declared, shape, strict=True)):
                return shape
    return None


@dataclass(frozen=True, slots=True)
class Export:
    model: onnx.ModelProto
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    classes: tuple[str | int, ...]
    """A classifier's labels in the order of its scores, where the file tells."""
    random: tuple[str, ...]
    """The outputs that rest on a random draw."""

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Export":
        graph, classes = model.graph, _classes(model.graph)
        _unzip_scores(graph)
        # Older exporters list the weights among the inputs.
        weights = {tensor.name for tensor in graph.initializer}
        inputs = tuple(_input(entry) for entry in graph.input if entry.name not in weights)
        outputs = tuple(entry.name for entry in graph.output if entry.type.HasField("tensor_type"))
        # Some exporters add outputs that are constants, such as a version number.
        outputs = tuple(name for name in outputs if _reads_any(graph, name, inputs)) or outputs
        if not (inputs and outputs):
            raise ModelError("the graph has no input, or no output that is a tensor")
        return cls(model, inputs, outputs, classes, random_outputs(model))


def read_export(path: Path, is_nnet: bool = False) -> Export:
    from google.protobuf.message import DecodeError

    _check_size(path, size := path.stat().st_size)
    if is_nnet:
        return Export.of(onnx.load_from_string(to_onnx(read_nnet(path))))
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        _load_weights(model, path, size)
        return Export.of(model)
    except (DecodeError, LookupError, TypeError, ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"{path} is not an ONNX file, or is damaged; export the model with torch.onnx.export or skl2onnx"
        ) from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(f"{path} takes {size / (1 << 30):.1f} GB with its weights, and the limit is 2 GB")


def export_files(path: Path) -> list[Path]:
    """An ONNX file, and any that hold its weights."""
    graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    stored = map(external_data_helper.ExternalDataInfo, filter(external_data_helper.uses_external_data, tensors(graph)))
    return [path, *dict.fromkeys(_weight_file(path, each.location) for each in stored)]


def _weight_file(path: Path, location: str) -> Path:
    name = PurePosixPath(location.replace("\\", "/"))
    files = [folder / name for folder in (path.parent, path.resolve().parent) if (folder / name).is_file()]
    if name.is_absolute() or ".." in name.parts or not files:
        raise ModelError(f'{path} keeps its weights in another file, which must lie beside it: "{name}"')
    return files[0]


def _load_weights(model: onnx.ModelProto, path: Path, size: int) -> None:
    """onnx's own loader refuses a link, and every file of a Kubernetes volume or a model cache is one."""
    parts = []
    for tensor in filter(external_data_helper.uses_external_data, tensors(model.graph)):
        stored = external_data_helper.ExternalDataInfo(tensor)
        file, start = _weight_file(path, stored.location), stored.offset or 0
        available = file.stat().st_size - start
        if not 0 <= (length := available if stored.length is None else stored.length) <= available:
            raise ModelError(f"{file} is too short for the weights of {path}; copy it again")
        parts.append((tensor, file, start, length))
    _check_size(path, size + sum(length for *_, length in parts))
    for tensor, file, start, length in parts:
        with file.open("rb") as weights:
            weights.seek(start)
            tensor.raw_data = weights.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _reads_any(graph: onnx.GraphProto, output: str, inputs: tuple[Input, ...]) -> bool:
    read = {output, *(name for node in ancestors(graph.node, output) for name in reads(node))}
    return any(entry.name in read for entry in inputs)


def _input(entry: onnx.ValueInfoProto) -> Input:
    tensor = entry.type.tensor_type
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else object)
    if dtype.kind not in "fiub":
        raise ModelError(f'the input "{entry.name}" does not take numbers, and signals are numbers')
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return Input(entry.name, dtype, shape if tensor.HasField("shape") else None)


def _classes(graph: onnx.GraphProto) -> tuple[str | int, ...]:
    """The last list of labels: a classifier's own, or the table in which the best score's position is looked up."""
    tables = {tensor.name: tensor for tensor in graph.initializer}
    labels: list[str | bytes | int] = []
    for node in graph.node:
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in tables:
            table = numpy_helper.to_array(tables[node.input[0]])
            # A table of floats or with repeats holds training data, as for nearest neighbours.
            distinct = table.dtype.kind != "f" and len(set(table.ravel().tolist())) == table.size
            labels = table.ravel().tolist() if distinct else labels
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                labels = helper.get_attribute_value(attribute)
    return tuple(label.decode() if isinstance(label, bytes) else label for label in labels)


def _unzip_scores(graph: onnx.GraphProto) -> None:
    """ZipMap turns each row of scores into a dictionary, which costs more than most models do."""
    outputs = {entry.name: entry for entry in graph.output}
    for node in graph.node:
        if node.op_type == "ZipMap" and (name := node.output[0]) in outputs:
            node.CopyFrom(helper.make_node("Identity", list(node.input), [name]))
            outputs[name].CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
