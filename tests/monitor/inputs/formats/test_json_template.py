"""Expected values are those of Python's own `json` and `float`."""

import json
from decimal import Decimal
from itertools import product

import numpy as np
import pytest

from stlwatch.monitor.inputs.fields import FEW_ROWS
from stlwatch.monitor.inputs.formats.json_template import Template


def numbers_read(texts):
    lines = "".join(f'{{"x":{text}}}\n' for text in texts).encode()
    read = Template(b'{"x":1}', {("x",): float}).read(lines, len(texts))
    return read and read["x",].to_numpy()


def doubles(rng, count):
    return (rng.standard_normal(count) * 10.0 ** rng.integers(-9, 19, count)).tolist()


def near_ties(rng, count):
    """Halfway between two neighbouring floats, cut to the most digits that are read without Python's help."""
    middles = [(Decimal(each) + Decimal(np.nextafter(each, np.inf))) / 2 for each in doubles(rng, count)]
    return [f"{middle:.{rng.integers(16, 21)}g}" for middle in middles]


SPELLINGS = {
    "shortest": lambda rng, count: map(repr, doubles(rng, count)),
    "rounded": lambda rng, count: (f"{each:.{rng.integers(20)}{rng.choice([*'feE'])}}" for each in doubles(rng, count)),
    "whole": lambda rng, count: map(
        str, (rng.integers(-(2**63), 2**63, count) >> rng.integers(64, size=count)).tolist()
    ),
    "near a tie": near_ties,
    "on a tie": lambda rng, count: (f"{whole}.5" for whole in rng.integers(2**52, 2**53, count).tolist()),
    "extreme": lambda *_: ["1e999", "-1e999", "5e-324", "1e-99999999999999999999", "9" * 400, "0." + "0" * 30 + "1"],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_number_is_read_as_the_nearest_float(spelling):
    texts = list(SPELLINGS[spelling](np.random.default_rng(0), 20_000))
    assert numbers_read(texts).tolist() == list(map(float, texts))


def test_exactly_the_numbers_of_json_are_taken():
    def is_json(text):
        try:
            return type(json.loads(text)) in (int, float)
        except ValueError:
            return False

    texts = ["".join(letters) for size in range(5) for letters in product("01-+.e", repeat=size)]
    assert [text for text in texts if numbers_read([text]) is not None] == list(filter(is_json, texts))


@pytest.mark.parametrize("count", [1, FEW_ROWS + 1])
def test_values_are_found_by_their_paths(count):
    def record(at):
        return {'a":1': "2", "in": {"list": [0.5, at / 7], "name": f"é{at}" * (at % 3)}, "null": None, "n": -at}

    lines = [json.dumps(record(at), ensure_ascii=False).encode() for at in range(count)]
    template = Template(lines[0], {("in", "list", 1): float, ("in", "name"): str, ("n",): int})
    read = template.read(b"\n".join([*lines, b""]), count)
    assert read["in", "list", 1].to_list() == [at / 7 for at in range(count)]
    assert read["in", "name"].to_list() == [record(at)["in"]["name"] for at in range(count)]
    assert read["n",].to_list() == [-at for at in range(count)]


def test_a_line_that_is_cut_short_anywhere_does_not_fit():
    line = b'{"name":"abc","other":"x","x":-1.5e-3}'
    template = Template(line, {("name",): str, ("x",): float})
    assert [end for end in range(len(line) + 1) if template.read(line[:end] + b"\n", 1)] == [len(line)]
