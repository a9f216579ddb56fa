"""The demo's first run, with nothing compiled or cached, from a wheel and from the last commit by git URL."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, SYSTEMS, UV, header, row, timed


def first_run(source, system):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "networks.py").write_text("raise SystemExit('an unrelated networks.py was imported')")
        subprocess.run([*UV, "venv", "--python", sys.executable, f"{folder}/env"], check=True)
        subprocess.run([*UV, "pip", "install", "--python", f"{folder}/env", source], check=True)
        options = {"cwd": folder, "env": os.environ | {"STLWATCH_CACHE": f"{folder}/cache"}, "capture_output": True}
        seconds, result = timed(lambda: subprocess.run([f"{folder}/env/bin/stlwatch", "demo", system], **options))
    assert result.returncode == 0 and b"drift [fleet" in result.stdout, result.stderr.decode()
    return f"{seconds:.0f} s"


with tempfile.TemporaryDirectory() as built:
    subprocess.run([*UV, "build", "--wheel", "--out-dir", built, ROOT], check=True)
    header("Installed from", *SYSTEMS)
    for label, source in (("a wheel", next(Path(built).glob("*.whl"))), ("a git URL", f"git+{ROOT.as_uri()}")):
        row(label, *(first_run(source, system) for system in SYSTEMS))
