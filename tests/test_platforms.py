"""Machines unlike this one: folders that may only be read, network disks, Windows and old libraries."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from packaging.requirements import Requirement

from helpers.browsing import program
from helpers.support import ROOT, fleet_batch, of_type
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.live.stop_signals import stop_on_signals
from stlwatch.monitor.storage import schema
from stlwatch.monitor.storage.event_store import EventStore


def python(code, *arguments, **environment):
    """In a process that obeys files' permissions, even as root."""
    humbled = [program("setpriv"), "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    command = [*humbled, sys.executable, "-c", code, *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    done = subprocess.run(command, capture_output=True, text=True, env=inherited | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def make_read_only(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)


def test_a_folder_that_may_only_be_read_gives_its_events_and_refuses_a_writer(cars, tmp_path):
    folders = running, closed, crashed = [tmp_path / name for name in ("running", "closed", "crashed")]
    batch = Engine(cars).feed(fleet_batch(cars.system, streams=3))
    code = """
import sys
from pathlib import Path
from stlwatch.monitor.storage.schema import InputError, connect
for folder in map(Path, sys.argv[1:]):
    print(*connect(folder, writing=False).execute("SELECT count(*) FROM events WHERE type = 'decision'").fetchone())
try:
    connect(folder, writing=True)
except InputError as error:
    print(error)
"""
    running.mkdir(), closed.mkdir()
    with closing(EventStore(closed, writing=True)) as store:
        store.write(batch)
    with closing(EventStore(running, writing=True)) as store:
        store.write(batch)
        subprocess.run(["cp", "-r", running, crashed], check=True)
        (crashed / "stlwatch.db-shm").unlink()
        for folder in folders:
            make_read_only(folder)
        *counts, refusal = python(code, *folders)
    assert counts == [str(len(of_type(batch.events, "decision")))] * 3
    assert refusal == f"cannot write to {crashed}; allow that, or give another --state"


@pytest.mark.parametrize(("kind", "journal"), [("nfs4", "truncate"), ("fuse.sshfs", "truncate"), ("ext4", "wal")])
def test_a_folder_on_a_network_has_no_write_ahead_log(tmp_path, monkeypatch, kind, journal):
    schema.connect(tmp_path, writing=True).close()
    mounts = {"/": "nfs", str(tmp_path): kind, str(tmp_path / "other"): "xfs"}
    found = [SimpleNamespace(mountpoint=place, fstype=fstype, opts="rw") for place, fstype in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)
    with closing(schema.connect(tmp_path, writing=True)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == (journal,)


def test_each_upsert_names_its_conflict_as_sqlite_3_34_needs():
    sources = [path.read_text() for path in (ROOT / "monitor").rglob("*.py")]
    assert any("ON CONFLICT (" in source for source in sources)
    assert not any("ON CONFLICT DO" in source or " RETURNING " in source for source in sources)


def test_kernels_compile_with_no_writable_home_or_package(tmp_path):
    package, home, scratch = tmp_path / "site" / "stlwatch", tmp_path / "home", tmp_path / "tmp"
    for folder in (package, home, scratch):
        folder.mkdir(parents=True)
    for name in ("__init__.py", "environment.py"):
        shutil.copy(ROOT / "src" / "stlwatch" / name, package)
    (package / "kernel.py").write_text("import numba\n@numba.njit(cache=True)\ndef one():\n    return 1\n")
    make_read_only(package), make_read_only(home)
    code = "from stlwatch.kernel import one; print(one())"
    assert python(code, HOME=str(home), TMPDIR=str(scratch), PYTHONPATH=str(package.parent)) == ["1"]
    (cache,) = scratch.iterdir()
    assert cache.stat().st_mode & 0o777 == 0o700
    assert list(cache.rglob("*.nbi"))


async def test_a_signal_stops_an_event_loop_that_has_no_signal_handlers(monkeypatch):
    def as_on_windows(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_signal_handler", as_on_windows)
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        stop = stop_on_signals()
        signal.raise_signal(signal.SIGTERM)
        async with asyncio.timeout(60):
            assert await stop.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def test_the_lock_gives_an_intel_mac_the_last_releases_with_wheels_for_it():
    mac = {"sys_platform": "darwin", "platform_machine": "x86_64", "python_full_version": "3.13.0"}
    locked = map(Requirement, (ROOT / "requirements.lock").read_text().splitlines())
    chosen = {each.name: str(each.specifier) for each in locked if not each.marker or each.marker.evaluate(mac)}
    assert chosen["numba"].startswith("==0.62.")
    assert chosen["onnxruntime"].startswith("==1.23.")
