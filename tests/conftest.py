import contextlib
import fcntl
import gc
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from helpers.serving import Topic
from helpers.support import Broker
from stlwatch.cli.common.options import obtain_baseline
from stlwatch.cli.main import main
from stlwatch.errors import StlwatchError
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators.catalog import load_system

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

FIRST_BROKER = ("test_crashes", "test_instances", "test_one_way_in", "test_real_clusters", "test_security")
"""These take about as long as all the other tests with a broker."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process. Those with a broker mostly wait, so they start first, in two groups."""
    for item in items:
        uses_broker = "broker" in item.fixturenames
        half = item.path.stem in FIRST_BROKER
        item.add_marker(pytest.mark.xdist_group(f"kafka{half:d}" if uses_broker else item.path.stem))
    items.sort(key=lambda item: "broker" not in item.fixturenames)


def pytest_configure():
    """The command line does so too. By default, Python scans all the libraries' objects again and again."""
    gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Baselines are learned afresh, so none from older code is tested. Downloads stay in the user's cache."""
    import platformdirs

    users = Path(os.environ.get("STLWATCH_CACHE") or platformdirs.user_cache_path("stlwatch"))
    run = tmp_path_factory.getbasetemp()
    ours = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "cache"
    ours.mkdir(exist_ok=True)
    (users / "acasxu").mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (ours / "acasxu").symlink_to(users / "acasxu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STLWATCH_CACHE", str(ours))
        patch.setenv("XDG_STATE_HOME", str(ours / "state"))
        yield users


@pytest.fixture(scope="session")
def data():
    def find(name):
        path = Path(os.environ.get("STLWATCH_DATA", ""), name)
        if not path.is_file():
            pytest.skip(f"{name} is not in the folder that STLWATCH_DATA names")
        return path

    return find


@pytest.fixture(scope="session")
def transmission():
    return load_system("transmission")


@pytest.fixture(scope="session")
def acas_xu():
    try:
        acas_xu_files()
    except StlwatchError as error:
        pytest.skip(f"the ACAS Xu networks are missing: {error}")
    return load_system("acas-xu")


def learned_once(system):
    """By the first of the test processes that needs it."""
    with open(Path(os.environ["STLWATCH_CACHE"], f"{system.name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return obtain_baseline(system, None)[0]


@pytest.fixture(scope="session")
def cars(transmission):
    """The default baseline."""
    return learned_once(transmission)


@pytest.fixture(scope="session")
def drones(acas_xu):
    return learned_once(acas_xu)


@pytest.fixture(scope="session", params=["cars", "drones"])
def baseline(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def broker(tmp_path_factory, own_cache):
    for program in ("java", "mvn"):
        if not shutil.which(program):
            pytest.skip(f"a real Kafka broker needs {program}")
    running = Broker(tmp_path_factory.mktemp("kafka"), own_cache)
    try:
        running.start()
        yield running
    finally:
        running.stop()


@pytest.fixture
def topic(broker, request):
    return Topic(broker.address, re.sub(r"\W", "_", request.node.name)[:100])


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit, and returns what it printed."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert bool(exit.value.code) == fails, printed.err
        return printed.err if fails else printed.out

    return run
