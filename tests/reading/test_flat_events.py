"""The quick way through a sensor's JSON gives what the general one gives."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.wire.envelope import Envelope
from producers.reading.ahead import read_ahead
from producers.reading.flat_events import FlatShape
from producers.reading.mapping import ReadOptions
from producers.reading.messages import decode_messages
from tests.support.sources import zeek

ODDITIES = [
    {"duration": 3},
    {"duration": "-"},
    {"duration": None},
    {"orig_bytes": 1 << 70},
    {"orig_bytes": "many"},
    {"id.resp_p": 443.0},
    {"tunnel_parents": ["C1"]},
    {"geo": {"city": "Brno"}},
    {"service": "x" * 15 + "éé"},
    {"id.orig_h": "-"},
]


def decoded(events):
    envelopes = [Envelope(json.dumps(each).encode(), offset=at) for at, each in enumerate(events)]
    found = decode_messages("zeek", envelopes, ReadOptions())
    flows = [(each.headers.tobytes(), np.nan_to_num(each.values, nan=-1).tobytes()) for each in found.records]
    return flows, found.rejects, found.ignored


@settings(max_examples=25)
@given(st.dictionaries(st.integers(0, 99), st.sampled_from(ODDITIES), max_size=4), st.sets(st.integers(0, 99)))
def test_odd_events_among_usual_ones_are_read_as_without_the_quick_way(oddities, without_duration):
    events = [zeek(number) | oddities.get(number, {}) for number in range(100)]
    for number in without_duration:
        del events[number]["duration"]
    quick = decoded(events)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FlatShape, "of", lambda texts: None)
        assert quick == decoded(events)


def test_only_an_event_that_differs_from_the_sample_is_left_over():
    texts = [json.dumps(zeek(number) | ({"vlan": 7} if number == 1 else {})).encode() for number in range(100)]
    table, fits = FlatShape.of(texts).read(texts, {"uid": ("uid",)})
    assert np.flatnonzero(~fits).tolist() == [1] and len(table) == 99


def test_reading_ahead_gives_every_item_and_then_the_error():
    def items():
        yield from (0, b"", 2)
        raise OSError("cut")

    seen = []
    with pytest.raises(OSError, match="cut"):
        seen.extend(read_ahead(items()))
    assert seen == [0, b"", 2]
