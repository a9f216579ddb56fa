import json
import pkgutil
import subprocess
import sys

from helpers.support import ROOT
from stlwatch.jit.plans import PLANS

SIGNATURES = json.loads(PLANS.read_text())["signatures"]
RUN = """
import contextlib, gc, json
from stlwatch.cli.main import main
from stlwatch.jit.functions import Kernel
from stlwatch.jit.signatures import describe

for command in ("learn transmission --streams 200 --anchors 4 --out cars.stlw", "demo"):
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(None):
        main(command.split())
gc.unfreeze()
kernels = [each for each in gc.get_objects() if type(each) is Kernel]
print(json.dumps([[kernel.name, describe(each)] for kernel in kernels for each in kernel.signatures]))
"""


def test_every_planned_kernel_exists_with_as_many_arguments():
    for name, signatures in SIGNATURES.items():
        assert {len(each) for each in signatures} == {pkgutil.resolve_name(name).__code__.co_argcount}, "make plans"


def test_the_plans_have_every_kernel_that_learning_and_the_demo_call(cars, tmp_path):
    called = json.loads(
        subprocess.run([sys.executable, "-c", RUN], cwd=tmp_path, check=True, capture_output=True).stdout
    )
    assert (tmp_path / "cars.stlw").exists()
    assert len(called) > 20
    unplanned = [name for name, each in called if each not in SIGNATURES.get(name, []) and ".simulators." not in name]
    assert not unplanned, "run `make plans`"


def test_no_kernel_goes_round_the_decorators():
    sources = [
        path for top in ("monitor", "explainer", "simulators", "networks") for path in (ROOT / top).rglob("*.py")
    ]
    assert [path.name for path in sources if "njit" in path.read_text()] == []
