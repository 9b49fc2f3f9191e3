import random

from detector.kafka.reader import Reader
from detector.kafka.topics import ensure_topics
from detector.kafka.writer import Writer
from detector.pipeline.snapshot import Snapshot
from detector.worker.state_store import Progress, StateStore


def test_a_save_writes_only_what_changed_and_a_read_finds_it_all(apache):
    ensure_topics(apache.cluster, apache.names, ["state"])
    store = StateStore(apache.cluster, apache.names)
    writer = Writer(apache.cluster.producer())
    large = random.Random(0).randbytes(2_000_000)
    saves = [
        {"memory@a": large, "open@a": large[::-1], "open@gone": b"1"},
        {"memory@a": large, "open@a": b"2"},
    ]
    index = {}
    for sections in saves:
        bookmark, _ = store.write(writer, 3, Snapshot(sections), index, Progress(0, 0, 1))
        writer.flush()
        snapshot, index = store.read(3, bookmark)
        assert snapshot.sections == sections

    with Reader(apache.cluster, apache.names, [apache.names.own("state")], from_start=True) as reader:
        written = [(each.key().decode(), each.value() is not None) for batch in reader.backlog() for each in batch]
    tombstones = [("3/open@a/1", False), ("3/open@a/2", False), ("3/open@gone/0", False)]
    assert written[8:] == [("3/open@a/0", True), ("3/0", True), *tombstones]
