"""Pacing a replay, and following a log."""

import threading
import time

from detector.flows.batch import Mark
from producers.following import follow
from producers.pacing import Pace, paced
from producers.playlist import Playlist, Selection

HEADER = "time,flow_duration,pkt_count_fwd,pkt_count_bwd\n"


def rows(*numbers):
    return "".join(f"{1_700_000_000 + number},{number},1,1\n" for number in numbers)


def test_a_replay_waits_for_event_time_and_ticks_meanwhile(tmp_path):
    (path := tmp_path / "flows.csv").write_text(HEADER + rows(0, 150))
    began = time.monotonic()
    played = list(paced(Playlist([path]), Pace(speed=100), threading.Event()))
    assert time.monotonic() - began >= 1.5
    assert [each.kind if isinstance(each, Mark) else len(each) for each in played] == ["start", 1, "tick", 1, "end"]
    assert played[2].time_us == 1_700_000_100_000_000


def test_following_loses_no_flow_to_half_lines_rotation_or_truncation(tmp_path):
    (log := tmp_path / "conn.csv").write_text(HEADER + rows(1) + rows(2)[:5])
    stopping = threading.Event()
    played = follow(str(log), Selection(), stopping)

    def durations(count):
        found = []
        while len(found) < count:
            found += next(played).flows.values[:, 0].tolist()
        return found

    assert durations(1) == [1]
    with log.open("a") as old:
        old.write(rows(2)[5:])
        log.rename(tmp_path / "conn.1.csv")
        log.write_text(HEADER + rows(4, 5))
        old.write(rows(3))
    assert durations(4) == [2, 3, 4, 5]
    log.write_text(HEADER + rows(6))
    assert durations(1) == [6]
    stopping.set()
    assert list(played) == [Mark("driftgate", "end")]
