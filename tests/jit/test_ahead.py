import io
import json
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from stlwatch.cli.common.progress import compiling
from stlwatch.jit import ahead, plans
from stlwatch.jit.cache import compiling_alone
from stlwatch.jit.signatures import describe, signature_of

MODULE = "from stlwatch.jit import kernel\n" + "".join(f"@kernel\ndef {name}(x):\n    return x + 1\n" for name in "abc")


class Pair(NamedTuple):
    count: int
    values: np.ndarray


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """A module of three kernels, and a plan that also names one that is gone."""
    (tmp_path / "planned.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    names = [f"planned:{name}" for name in ("a", "gone", "b", "c")]
    recorded = {"commands": {"job": names, "serve": names}, "signatures": {name: [["int64"]] for name in names}}
    recorded["largest"] = {}
    monkeypatch.setattr(plans, "_recorded", lambda: recorded)
    yield __import__("planned")
    del sys.modules["planned"]


@pytest.fixture
def started(monkeypatch):
    commands = []
    monkeypatch.setattr(ahead._Command, "start_compiler", lambda command: commands.append(command.name))
    return commands


def test_a_signature_comes_back_from_json():
    records = [np.dtype([("a", "i2"), ("b", "f8", 3)], align=align) for align in (True, False)]
    arrays = [np.zeros((2, 2), np.float32).T, np.zeros(4, bool)[::2], np.frombuffer(b"ab", np.uint8)]
    values = [1, 1.5, True, None, (1, 2.0), Pair(1, arrays[0]), *arrays, *(np.zeros(1, each) for each in records)]
    signature = tuple(map(numba.typeof, values))
    text = json.dumps(describe(signature)).replace(__name__, "sys")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "Pair", Pair, raising=False)
        assert signature_of(json.loads(text)) == signature


def test_a_plan_goes_on_from_the_kernel_that_the_command_has_reached(planned, monkeypatch):
    order = []
    monkeypatch.setattr(type(planned.a), "compile", lambda kernel, _: order.append(kernel.__name__))
    with plans.awaiting("job", "planned:b"):
        plans.compile_plan("job")
    assert order[0] == "c"
    assert sorted(order) == ["a", "b", "c"]


def test_a_plan_begins_with_its_largest_early_kernel(planned, monkeypatch):
    order, plans._recorded()["largest"] = [], {"job": "planned:b"}
    monkeypatch.setattr(type(planned.a), "compile", lambda kernel, _: order.append(kernel.__name__))
    plans.compile_plan("job")
    assert order[:2] == ["b", "a"]


def test_a_command_that_waits_for_a_kernel_compiles_those_that_follow(planned):
    with compiling_alone("planned:b"), plans.awaiting("job", "planned:b"):
        pass
    assert [bool(each.signatures) for each in (planned.a, planned.b, planned.c)] == [False, False, True]


def test_the_compiler_starts_only_when_a_kernel_is_missing(planned, started):
    with ahead.compiling_ahead("job"):
        planned.a(1)
    assert started == ["job"]
    plans.compile_plan("job")
    with ahead.compiling_ahead("job"):
        assert planned.c(1) == 2
    assert started == ["job"]


def test_the_service_starts_the_compiler_for_kernels_that_it_has_not_met_yet(planned, started):
    planned.a(1)
    del sys.modules["planned"]
    with ahead.compiling_ahead("serve"):
        __import__("planned").a(1)
    assert started == ["serve"]


def test_the_compiler_ends_with_its_command(planned):
    with ahead.compiling_ahead("job"):
        planned.a(1)
        compiler = ahead._running.compiler
    assert compiler.returncode is not None


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_is_told_of_compiling(planned, started, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", shown := type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    with ahead.compiling_ahead("job", compiling):
        planned.a(1)
    assert ("Compiling for this machine" in shown.getvalue()) == is_terminal
