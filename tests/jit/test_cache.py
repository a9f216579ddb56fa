import importlib
import sys

import numpy as np
import pytest

CALLER = """
from stlwatch.jit import kernel
from callee import scaled

@kernel
def total(values):
    return scaled(values[0], 1) + scaled(values[1], 2)
"""
CALLEE = """
from stlwatch.jit import helper
from constants import FACTOR

@helper
def scaled(value, times):
    return FACTOR * value * times
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the three modules and imports them afresh, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("caller", "callee", "constants"):
            sys.modules.pop(name, None)

    def load(callee=CALLEE, constants="FACTOR = 10"):
        for name, text in (("caller", CALLER), ("callee", callee), ("constants", constants)):
            (tmp_path / f"{name}.py").write_text(text)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("caller")

    yield load
    forget()


VALUES = np.array([1.0, 2.0])


def test_a_kernel_is_compiled_once_and_a_comment_changes_nothing(load):
    load().total(VALUES)
    again = load(callee=CALLEE + "# A comment.").total
    assert again(VALUES) == 50
    assert not again.stats.cache_misses


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"callee": CALLEE.replace("value * times", "value + times")}, 33), ({"constants": "FACTOR = 100"}, 500)],
)
def test_a_change_in_another_file_is_compiled_and_replaces_the_old_code(load, change, expected):
    load().total(VALUES)
    changed = load(**change).total
    assert changed(VALUES) == expected
    assert len(list(changed._cache._folder.glob("caller.total.*.nbc"))) == 1


def test_a_cut_off_file_is_compiled_again(load):
    first = load().total
    first(VALUES)
    (file,) = first._cache._folder.glob("caller.total.*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert load().total(VALUES) == 50


def test_a_helper_is_compiled_once_for_all_constants_and_still_runs_in_python(load):
    module = load()
    module.total(VALUES)
    assert len(module.scaled.signatures) == 1
    assert module.scaled(2.0, 3) == 60
