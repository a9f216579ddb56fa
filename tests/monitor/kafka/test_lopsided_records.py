"""A small record cannot take much memory."""

import json
import subprocess
import sys

import pytest

from helpers.support import ROOT
from stlwatch.monitor.kafka.binary_records import converter


def test_a_huge_value_is_not_copied_for_each_of_a_records_samples():
    done = subprocess.run([sys.executable, ROOT / "tests/helpers/lopsided_records.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    counts = [list(map(int, line.split())) for line in done.stdout.splitlines()]
    assert counts[0][:2] == [60_000, 60_000]
    assert max(longest_text for _, _, longest_text in counts) < 2000


@pytest.mark.parametrize("items", ["null", {"type": "record", "name": "E", "fields": [{"name": "a", "type": "null"}]}])
def test_an_avro_array_whose_items_take_no_bytes_is_refused(items):
    fields = [{"name": "list", "type": ["null", {"type": "array", "items": items}]}]
    with pytest.raises(ValueError, match="take no bytes"):
        converter("AVRO", [("", json.dumps({"type": "record", "name": "R", "fields": fields}))])
