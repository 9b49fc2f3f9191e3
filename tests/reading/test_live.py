"""Pacing a replay, and following a log."""

import gzip
import shutil
import threading
import time

import msgspec
import pytest

from detector.flows.batch import FlowBatch, Mark
from producers.following import follow
from producers.following.steps import Progress, steps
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


class Follower:
    """Stops and starts as `replay --follow` does, with its progress through JSON."""

    def __init__(self, path):
        self.path, self.progress, self.flows = path, Progress(), []

    def read(self, count):
        """Until it has this many in all. Returns their durations."""
        stopping = threading.Event()
        (timer := threading.Timer(20, stopping.set)).start()
        for items, progress in steps(str(self.path), Selection(), stopping, self.progress, ends=False):
            self.progress = msgspec.json.decode(msgspec.json.encode(progress), type=Progress)
            self.flows += [each.flows for each in items if not isinstance(each, Mark)]
            if sum(map(len, self.flows)) >= count:
                stopping.set()
        timer.cancel()
        return FlowBatch.join(self.flows).values[:, 0].tolist()

    def ids(self):
        return FlowBatch.join(self.flows).headers[["source", "row"]].tolist()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def renamed(log, number):
    log.rename(log.with_name(f"conn.log.{number}"))


def copied_and_truncated(log, number):
    shutil.copy(log, log.with_name(f"conn.log-2027013{number}"))
    log.write_text("")


def archived_as_zeekctl_does(log, number):
    (day := log.parents[1] / "2027-01-31").mkdir(exist_ok=True)
    (day / f"conn.0{number}:00:00-0{number + 1}:00:00.log.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


@pytest.mark.parametrize("rotate", [renamed, copied_and_truncated, archived_as_zeekctl_does])
def test_rotations_while_it_is_down_lose_and_repeat_nothing_and_change_no_id(tmp_path, rotate):
    ids = []
    for is_down in (False, True):
        (log := tmp_path / str(is_down) / "current/conn.log").parent.mkdir(parents=True)
        log.write_text(HEADER + rows(*range(1, 400)))
        follower = Follower(log)
        follower.read(399)
        for number, start in enumerate((400, 800)):
            append(log, rows(*range(start, start + 100)))
            is_down or follower.read(start + 99)
            time.sleep(0.02)
            rotate(log, number)
            time.sleep(0.02)
            append(log, HEADER + rows(*range(start + 100, start + 400)))
            is_down or follower.read(start + 399)
        assert follower.read(1199) == list(range(1, 1200))
        ids.append(follower.ids())
    assert ids[0] == ids[1] and len(set(ids[0])) == 1199


def test_a_rotated_file_that_is_gone_is_said_to_be(tmp_path, caplog):
    (log := tmp_path / "conn.log").write_text(HEADER + rows(1))
    (follower := Follower(log)).read(1)
    log.write_text(HEADER + rows(7, 8))
    assert follower.read(3) == [1, 7, 8] and "no copy of the old file" in caplog.text


def test_a_huge_line_a_truncation_without_a_header_and_a_stop_in_mid_line_do_no_harm(tmp_path, caplog):
    (log := tmp_path / "conn.log").write_text(HEADER + rows(1) + "x" * 3_100_000 + "\n" + rows(2) + "1700000003,13")
    assert (follower := Follower(log)).read(2) == [1, 2] and "longer than the limit" in caplog.text
    append(log, "00,1,1\n")
    assert follower.read(3) == [1, 2, 1300]
    log.write_text("\0" * 5000 + rows(4))
    assert follower.read(4) == [1, 2, 1300, 4]
