import io
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

from helpers.garbling import zipped
from helpers.support import ROOT
from stlwatch.errors import InputError
from stlwatch.monitor.storage.baseline_files import read_manifest


def test_every_parser_ends_in_a_result_or_a_clear_error(tmp_path):
    # Each thread's stack counts towards the cap on memory.
    run = subprocess.run(
        [sys.executable, "-m", "helpers.garbling", tmp_path],
        cwd=ROOT / "tests",
        capture_output=True,
        text=True,
        env=os.environ | {"POLARS_MAX_THREADS": "2"},
    )
    assert run.returncode == 0, f"the input is in {tmp_path / 'case'}\n{run.stdout}{run.stderr}"
    results = {each.pop("parser"): each for each in map(json.loads, run.stdout.splitlines())}
    assert {name: each["faults"] for name, each in results.items() if each["faults"]} == {}
    assert len(results) == 8 and all(each["read"] for each in results.values())
    # A bad record is rejected within its batch, so it raises nothing.
    assert [name for name, each in results.items() if not each["refused"]] == ["records"]


def npy(shape, size=0):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return header.getvalue() + bytes(size)


@pytest.mark.parametrize(
    ("shape", "size", "uses", "compression"),
    [
        ((1 << 21,), 1 << 24, 1, zipfile.ZIP_DEFLATED),
        ((1 << 21,), 1 << 24, 1, zipfile.ZIP_BZIP2),
        ((1 << 13,), 1 << 16, 256, zipfile.ZIP_STORED),
        ((1 << 27,), 8, 1, zipfile.ZIP_STORED),
        ((1 << 40, 1 << 40), 0, 1, zipfile.ZIP_STORED),
    ],
)
def test_a_small_baseline_cannot_take_much_memory(tmp_path, shape, size, uses, compression):
    tree = json.dumps({"manifest": {"format": 1}, "traffic": [{"$array": "0.npy"}] * uses})
    (tmp_path / "b").write_bytes(zipped({"contents.json": tree, "0.npy": npy(shape, size)}, compression))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="is not a baseline"):
            read_manifest(tmp_path / "b")
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
