"""LSTM, GRU and RNN layers, unrolled over time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stlwatch.networks.backward.call import Call
from stlwatch.networks.backward.tape import Value, floats

Cell = Callable[..., list[Value]]
"""From one step's projected input and the states, to the next states; the first is the output."""
UNROLLED_STEPS = 16
"""Longer LSTMs run in a compiled loop. Short ones spare the half second that loading it takes."""
USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


def recurrent(call: Call) -> list[Value]:
    given: list[Any] = [*call.inputs, *[None] * 8]
    x, weights, recurrences, biases, lengths, *initial, peepholes = given[:8]
    if not isinstance(x, Value) or any(isinstance(each, Value) for each in (weights, recurrences, biases, lengths)):
        raise call.refusal("with a constant sequence, or weights that depend on the window")
    (steps, rows, signals), (directions, gates, width) = x.shape, recurrences.shape
    activations = [name.decode() for name in call.get("activations", [])] or USUAL_ACTIVATIONS[
        call.operator
    ] * directions
    if (
        any(call.get(name) for name in ("clip", "input_forget", "layout"))
        or (peepholes is not None and peepholes.any())
        or (lengths is not None and (lengths != steps).any())
        or not {"Sigmoid", "Tanh", "Relu"}.issuperset(activations)
    ):
        raise call.refusal("with clipping, peepholes, coupled gates, uneven lengths or unusual activations")
    biases = np.zeros((directions, 2 * gates)) if biases is None else biases
    initial = [np.zeros((directions, rows, width)) if state is None else state for state in initial]

    outputs, finals = [], []
    for way in range(directions):
        functions = activations[way * len(USUAL_ACTIVATIONS[call.operator]) :]
        recurrence, backwards = floats(recurrences[way].T), way or call.get("direction") == "reverse"
        # Only a GRU keeps its two biases apart.
        bias = biases[way, :gates] + (call.operator != "GRU") * biases[way, gates:]
        order = np.arange(steps)[:: -1 if backwards else 1]
        arriving = x.take(order, 0).reshape([steps * rows, signals]) @ weights[way].T + bias
        states = [_of_direction(state, way) for state in initial[: 2 if call.operator == "LSTM" else 1]]
        if call.operator == "LSTM" and steps > UNROLLED_STEPS and functions[:3] == USUAL_ACTIVATIONS["LSTM"]:
            sequence, states = _compiled(arriving.reshape([steps, rows, gates]), recurrence, states)
        else:
            cell, each_step = CELLS[call.operator](call, recurrence, floats(biases[way, gates:]), functions), []
            for now in arriving.split([rows] * steps, 0):
                states = cell(now, *states)
                each_step.append(states[0])
            sequence = x.tape.concat(each_step, 0)
        outputs.append(sequence.reshape([steps, 1, rows, width]).take(order, 0))
        finals.append([state.reshape([1, rows, width]) for state in states])
    return [x.tape.concat(outputs, 1), *(x.tape.concat(states, 0) for states in zip(*finals, strict=True))]


def _compiled(arriving: Value, recurrence: np.ndarray, states: list[Any]) -> tuple[Value, list[Value]]:
    from stlwatch.networks.backward import long_lstm

    steps, state = arriving.shape[0], states[0].shape
    shapes = [(steps, *state), state, arriving.shape, arriving.shape, (steps + 1, *state)]
    kernels = {"kernel": long_lstm.forward, "backward": long_lstm.backward}
    sequence, memory, *_ = arriving.tape.record("LongLstm", [arriving, recurrence, *states], shapes, kernels)
    return sequence, [sequence.take(np.array([steps - 1]), 0), memory]


def _of_direction(state: Any, way: int) -> Any:
    return state.take(np.array([way]), 0).reshape(state.shape[1:]) if isinstance(state, Value) else state[way]


def _lstm(call: Call, recurrence: np.ndarray, _: np.ndarray, functions: list[str]) -> Cell:
    width = len(recurrence)

    def cell(arriving: Value, hidden: Any, memory: Any) -> list[Value]:
        gates, candidate = (arriving + hidden @ recurrence).split([3 * width, width], 1)
        admit, emit, keep = gates.apply(functions[0]).split([width] * 3, 1)
        memory = keep * memory + admit * candidate.apply(functions[1])
        return [emit * memory.apply(functions[2]), memory]

    return cell


def _gru(call: Call, recurrence: np.ndarray, bias: np.ndarray, functions: list[str]) -> Cell:
    width = len(recurrence)
    (gating, proposing), (gate_bias, own_bias) = (np.split(each, [2 * width], -1) for each in (recurrence, bias))

    def cell(arriving: Value, hidden: Any) -> list[Value]:
        gates, candidate = arriving.split([2 * width, width], 1)
        keep, reset = (gates + (hidden @ gating + gate_bias)).apply(functions[0]).split([width] * 2, 1)
        if call.get("linear_before_reset"):
            recalled = reset * (hidden @ proposing + own_bias)
        else:
            recalled = (reset * hidden) @ proposing + own_bias
        candidate = (candidate + recalled).apply(functions[1])
        return [candidate + keep * (hidden - candidate)]

    return cell


def _rnn(call: Call, recurrence: np.ndarray, _: np.ndarray, functions: list[str]) -> Cell:
    return lambda arriving, hidden: [(arriving + hidden @ recurrence).apply(functions[0])]


CELLS = {"LSTM": _lstm, "GRU": _gru, "RNN": _rnn}
