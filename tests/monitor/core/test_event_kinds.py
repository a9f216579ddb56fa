from string import Formatter
from typing import get_args, get_type_hints

import pytest

from stlwatch.monitor.core.event_kinds import EVENT_KINDS
from stlwatch.monitor.core.events import EVENT_TYPES, Event


def test_every_type_of_event_has_a_kind():
    assert sorted(EVENT_KINDS) == sorted(EVENT_TYPES)


@pytest.mark.parametrize(("name", "shape"), list(zip(EVENT_TYPES, get_args(Event), strict=True)))
def test_its_words_use_only_its_own_fields(name, shape):
    used = {field for _, field, _, _ in Formatter().parse(EVENT_KINDS[name].words) if field}
    assert used <= {"shortfall", *get_type_hints(shape)}
