"""Runs the benchmarks that are named, and then sums them up in one table against the peers."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HEADLINES, header, row

with tempfile.NamedTemporaryFile("r") as headlines:
    for name in sys.argv[1:]:
        print(f"\n## {name}", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        subprocess.run([sys.executable, script], check=True, env=os.environ | {HEADLINES: headlines.name})
    print("\n## Against the peers")
    header("Job", "stlwatch", "Peer", "The peer's figure", "Times as good")
    for line in headlines:
        row(*json.loads(line))
