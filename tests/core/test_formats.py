"""Messages, snapshots and manifests: round trips, hostile bytes, and what the first release stored."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.alerts.record import Alert
from detector.analysers.drift_events import DriftEvent
from detector.errors import DriftgateError, MessageError
from detector.flows.batch import FlowBatch, Mark
from detector.incidents.record import Incident
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.pipeline.snapshot import Snapshot
from detector.settings import Settings
from detector.state.packing import pack, unpack
from detector.wire.flows import Envelope, decode_flows, encode_arrow, encode_json, encode_mark
from detector.wire.labels import decode_labels
from detector.wire.scores import decode_scores
from detector.worker.bookmark import Bookmark
from producers.topic_flows import decode_sensor_json
from tests.support.flows import END, stream, traffic
from tests.support.hostile import HOSTILE

FLOWS = stream(traffic(40))
STORED = Path(__file__).parents[1] / "stored/format-1"
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=4)


def edited(value, changes):
    for share, removed, added in changes:
        at = int(share * len(value))
        value = value[:at] + added + value[at + (len(added) if removed else 0) :]
    return value


def decoded(*values):
    return decode_flows([Envelope(value, b"keyed", 3, offset, 5) for offset, value in enumerate(values)])


@pytest.mark.parametrize("encode", [lambda flows: [encode_arrow(flows)], encode_json])
def test_flows_and_marks_survive_the_wire(encode):
    (flows, mark), rejects, _ = decoded(*encode(FLOWS), encode_mark(Mark("lab", "tick", 7)))
    assert (flows.sensor, mark, rejects) == ("lab", Mark("lab", "tick", 7), [])
    assert np.array_equal(flows.headers, FLOWS.headers) and np.array_equal(flows.values, FLOWS.values, equal_nan=True)


def test_a_bare_json_flow_takes_its_sensor_id_and_time_from_its_message():
    [flows] = decoded(b"{}", b'{"flow_duration": 2e6, "pkt_count_fwd": 4}').records
    assert (flows.sensor, *flows.headers[["source", "row", "time_us"]][0].tolist()) == ("keyed", b"partition-3", 1, 5)


@pytest.mark.parametrize("reason", HOSTILE)
def test_a_hostile_message_is_rejected_with_its_reason_and_spares_its_neighbours(reason):
    records, [(envelope, said)], _ = decoded(encode_arrow(FLOWS), HOSTILE[reason], encode_arrow(FLOWS))
    assert (list(map(len, records)), envelope.offset) == ([40, 40], 1) and reason.strip() in said


@settings(max_examples=400)
@given(st.sampled_from([encode_arrow(FLOWS[:3]), next(encode_json(FLOWS)), encode_mark(END)]), edits)
def test_an_edited_flow_message_gives_sound_records_or_a_reject(value, changes):
    for records, rejects, ignored in (
        decoded(edited(value, changes)),
        decode_sensor_json("t", [Envelope(edited(value, changes))]),
    ):
        assert len(records) + len(rejects) + ignored == 1
        assert not any(np.isinf(each.values).any() for each in records if isinstance(each, FlowBatch))


@settings(max_examples=150)
@given(st.sampled_from(["labels.arrow", "scores.bin", "snapshot.bin", "bookmark.json"]), edits)
def test_other_edited_records_are_read_or_refused_by_name(name, changes):
    readers = {"labels.arrow": decode_labels, "scores.bin": decode_scores, "snapshot.bin": Snapshot.decode}
    value = edited((STORED / name).read_bytes(), changes)
    try:
        assert readers.get(name, lambda text: Bookmark.parse(text.decode(errors="replace")))(value) is not None
    except MessageError as error:
        assert str(error)


@settings(max_examples=150)
@given(changes=edits)
def test_an_edited_manifest_is_read_or_refused_by_name(tmp_path_factory, changes):
    folder = shutil.copytree(STORED / "models", tmp_path_factory.getbasetemp() / "edited", dirs_exist_ok=True)
    (manifest := folder / "v000001/manifest.json").write_bytes(edited(manifest.read_bytes(), changes))
    try:
        assert ModelFolder(folder).load().manifest.window == 32
    except DriftgateError as error:
        assert "v000001" in str(error)


def test_a_newer_snapshot_asks_for_an_upgrade(scorer):
    stored = Detector(scorer, Settings()).snapshot()
    with pytest.raises(MessageError, match="upgrade"):
        Detector(scorer, Settings()).restore(stored[:4] + b"\x7f" + stored[5:])


def test_what_format_1_stored_still_opens_whole():
    """Never make these files again: a later format needs a migration, and a folder of its own."""
    detector = Detector(Scorer(ModelFolder(STORED / "models").load(), "cpu"), Settings(twin=True, feedback=True))
    detector.restore((STORED / "snapshot.bin").read_bytes())
    records = decoded(*((STORED / name).read_bytes() for name in ("flows.arrow", "flow.json", "mark.json"))).records
    assert detector.flows_waiting == 2 and len(detector.rules.each) == 1
    output, expected = detector.process(records), json.loads((STORED / "alerts.json").read_bytes())
    assert [each.alert_id for each in output.alerts] == [each["alert_id"] for each in expected] != []
    assert msgspec.convert(expected, list[Alert])[0].driftgate.score == pytest.approx(
        output.alerts[0].driftgate.score, rel=1e-3
    )
    assert decode_labels((STORED / "labels.arrow").read_bytes()).labels.family_counts() == {"Scan": 100}
    assert set(decode_scores((STORED / "scores.bin").read_bytes()).scores) == {"adapted", "frozen", "classifier"}
    assert Bookmark.parse((STORED / "bookmark.json").read_text()).input_offset == 12
    assert msgspec.json.decode((STORED / "drift.json").read_bytes(), type=DriftEvent).sensor == "lab"
    assert msgspec.json.decode((STORED / "incident.json").read_bytes(), type=Incident).attacker == "203.0.113.66"


def test_an_array_with_a_broken_header_is_refused():
    header = b"{'descr': (\n"
    stored = pack([b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header], b"TEST", 1)
    with pytest.raises(MessageError, match="corrupt"):
        unpack(stored, list[np.ndarray], b"TEST", 1, 1000)


def test_small_arrow_messages_are_decoded_together_and_a_faulty_one_among_them_costs_only_itself():
    flows = stream(traffic(60))
    flows.headers["time_us"][45] = -5
    envelopes = [Envelope(encode_arrow(flows[at : at + 10]), offset=at) for at in range(0, 60, 10)]
    [together] = decode_flows(envelopes[:4]).records
    alone = FlowBatch.join([decode_flows([each]).records[0] for each in envelopes[:4]])
    assert together.headers.tobytes() == alone.headers.tobytes()
    np.testing.assert_array_equal(together.values, alone.values)
    found = decode_flows(envelopes)
    assert sum(map(len, found.records)) == 50 and [each.offset for each, _ in found.rejects] == [40]
