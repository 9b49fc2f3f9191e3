"""Files play in the order of time, however their rows and names lie, and each counts once."""

import gzip
import json
import random
import tempfile
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.errors import InputError
from detector.flows.batch import FlowBatch
from detector.flows.labels import LabelledFlows, Labels
from producers.playlist import Playlist, Selection
from producers.reading import sorting
from producers.reading.order import by_start_and_line
from tests.support.flows import read
from tests.support.office import BEACON, end_of, office
from tests.support.sources import SOURCES, START_S, zeek, zeek_tsv


def saved(folder, *files):
    folder.mkdir()
    for number, records in enumerate(files):
        (folder / f"conn.{number:02}.log").write_text(zeek_tsv(records))
    return folder


def shuffled(records):
    return random.Random(1).sample(records, len(records))


def uids(flows):
    return flows.flows.headers["uid"].astype(str).tolist()


def played(*paths, **selection):
    playlist = Playlist(paths, Selection(**selection))
    return LabelledFlows.join([each for each in playlist if isinstance(each, LabelledFlows)])


@pytest.fixture
def small_runs(monkeypatch):
    """So that a few flows need the disk, and more than one round of merging."""
    for name, size in {"RUN_FLOWS": 16, "BLOCK_FLOWS": 5, "MOST_RUNS": 3}.items():
        monkeypatch.setattr(sorting, name, size)


ARRANGEMENTS = {
    "newest first": lambda records: [records[::-1]],
    "shuffled": lambda records: [shuffled(records)],
    "dealt into files": lambda records: [shuffled(records)[at::3] for at in range(3)],
    "hourly": lambda records: [list(hour) for _, hour in groupby(records, lambda r: (end_of(r) - START_S) // 3600)],
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_any_order_of_rows_and_files_gives_the_very_same_incidents(tmp_path, cli, name):
    expected = cli("hunt", saved(tmp_path / "plain", office()), "--json").records()
    assert any(f"{BEACON[1]}:443 360 times" in each["title"] for each in expected)
    assert cli("hunt", saved(tmp_path / "other", *ARRANGEMENTS[name](office())), "--json").records() == expected


def test_flows_play_by_their_ends_with_the_same_ids_whether_sorted_in_memory_or_on_disk(tmp_path, request):
    expected = read(saved(tmp_path / "plain", office())).flows
    request.getfixturevalue("small_runs")
    flows = read(saved(tmp_path / "other", *ARRANGEMENTS["dealt into files"](office()))).flows
    assert flows.headers.tobytes() == expected.headers.tobytes()
    assert np.array_equal(flows.values, expected.values, equal_nan=True)
    assert (np.diff(flows.ends_us()) >= 0).all() and flows.headers["row"].tolist() == list(range(len(office())))


def test_records_that_differ_only_in_their_counts_have_one_order(tmp_path):
    records = [zeek(orig_bytes=size) for size in range(20)]
    one, other = (read(saved(tmp_path / name, rows)) for name, rows in (("a", records), ("b", records[::-1])))
    assert one.flows.column("byte_count_fwd").tolist() == other.flows.column("byte_count_fwd").tolist()


@given(st.lists(st.lists(st.integers(0, 300), min_size=1, max_size=40), max_size=8))
def test_the_sort_is_stable_and_keeps_each_flows_features_and_label(parts):
    def batch(number, times):
        flows = FlowBatch.blank("", len(times))
        flows.headers["time_us"] = times
        flows.headers["row"] = 100 * number + np.arange(len(times))
        flows.values[:, number] = times  # each batch measures another feature
        return LabelledFlows(flows, Labels(np.arange(len(times), dtype=np.int32) % 3 - 1, (f"family {number}",)))

    def rows(batches):
        return [
            (*header[["time_us", "row"]].item(), values.tobytes(), ("", "benign", *each.labels.families)[code + 1])
            for each in batches
            for header, values, code in zip(each.flows.headers, each.flows.values, each.labels.codes, strict=True)
        ]

    batches = [batch(number, times) for number, times in enumerate(parts)]
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"RUN_FLOWS": 16, "BLOCK_FLOWS": 5, "MOST_RUNS": 3}.items():
            patch.setattr(sorting, name, size)
        flows = sorting.SortedFlows(batches, by_start_and_line)
    for each in flows:
        each.flows.headers["row"] = each.flows.values[:, 0] = each.labels.codes[:] = 0  # which must not last
    assert rows(flows) == sorted(rows(batches)) and flows.count == sum(map(len, parts))


def test_a_sort_without_room_says_what_to_do(tmp_path, small_runs, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(InputError, match="set TMPDIR"):
        read(saved(tmp_path / "logs", office()))


def test_a_labelled_log_keeps_its_order_unless_it_is_shuffled_or_its_files_overlap(tmp_path):
    records = office(label="Benign")
    records[10:20] = records[10:20][::-1]
    hours = [records[:400], records[400:]]
    assert uids(read(saved(tmp_path / "written", *hours))) == [record["uid"] for record in records]
    expected = uids(read(saved(tmp_path / "bare", office())))
    assert uids(read(saved(tmp_path / "shuffled", shuffled(records)))) == expected
    assert uids(read(saved(tmp_path / "overlapping", records[::2], records[1::2]))) == expected


def test_labels_in_json_count_only_where_the_events_have_them(tmp_path):
    for name, label in (("labelled", "Benign"), ("bare", None)):
        (tmp_path / name).write_text("\n".join(json.dumps(zeek(at, label=label)) for at in (1, 0)))
    assert (uids(read(tmp_path / "labelled")), uids(read(tmp_path / "bare"))) == (["C1", "C0"], ["C0", "C1"])


def test_a_research_data_set_keeps_its_order_however_its_times_lie(tmp_path):
    header, row = SOURCES["nf-datasets"][0].split("\n")
    starts_s = [START_S - 3600 * hour for hour in range(9)]
    (tmp_path / "nf.csv").write_text("\n".join([header, *(row.replace(str(START_S), str(s)) for s in starts_s)]))
    assert (read(tmp_path / "nf.csv").flows.headers["time_us"] // 10**6).tolist() == starts_s


def test_a_logs_doubtful_dates_are_still_settled_by_all_its_rows(tmp_path):
    records = [zeek(at, ts="03/02/2024 10:00:00") for at in range(300)] + [zeek(300, ts="03/13/2024 10:00:00")]
    assert read(saved(tmp_path / "logs", records)).flows.headers["time_us"][0] == 1_709_373_600 * 10**6  # 2 March


def test_a_file_counts_once_beside_its_gz_its_earlier_copy_or_itself(tmp_path, caplog):
    records = office()
    folder = saved(tmp_path / "logs", records[:300], records)
    log = folder / "conn.01.log"
    (folder / "conn.01.log.gz").write_bytes(gzip.compress(log.read_bytes()))
    for paths, sensor in (([folder], None), ([log, log], None), ([folder, log], None), ([log, log], "lab")):
        assert len(played(*paths, sensor=sensor)) == len(records)
    assert f"passed over {log}.gz: it repeats {log}" in caplog.text


def test_files_that_only_begin_alike_each_give_what_is_their_own(tmp_path):
    records = office()
    assert len(read(saved(tmp_path / "logs", records[:300], [*records[:299], *records[400:]]))) == len(records) - 100


def test_a_data_set_may_come_again_under_one_sensor_or_on_another_day(tmp_path):
    for name in ("monday.csv", "tuesday.csv"):
        (tmp_path / name).write_text("flow_duration,pkt_count_fwd,pkt_count_bwd\n1,2,3\n")
    assert len(played(tmp_path)) == 2
    twice = played(tmp_path / "monday.csv", tmp_path / "monday.csv", sensor="lab")
    assert len(set(twice.flows.headers["source"])) == 2


def test_inspect_says_what_was_reordered_and_which_file_is_a_double(tmp_path, cli):
    records = [zeek(at) for at in (0, 90, 30, 60)]
    folder = saved(tmp_path / "logs", records, records, [zeek(0), zeek(1)])
    found = cli("inspect", folder, "--json").records()
    assert [each["repeats"] for each in found] == [None, found[0]["path"], None]
    assert [each["reordered"]["flows"] for each in found] == [2, 2, 0]
    shown = " ".join(cli("inspect", folder).out.split())
    assert shown.count("2 flows stood behind a later one, by up to 60.0 s") == 2 and shown.count("it repeats") == 1


@pytest.mark.parametrize("batch_flows", [1, 2, 1000])
def test_records_that_overlapping_files_share_count_once(tmp_path, caplog, monkeypatch, batch_flows):
    monkeypatch.setattr(sorting, "_BATCH_FLOWS", batch_flows)
    a, b, c, d = (zeek(at_s, uid=uid) for at_s, uid in ((0, "a"), (1, "b"), (1, "c"), (2, "d")))
    flows = played(saved(tmp_path / "logs", [a, b, c, d], [b, d, d], [c]))
    assert sorted(uids(flows)) == ["a", "b", "c", "d", "d"], "equal records of one file may be equal packets"
    assert flows.flows.headers["row"].tolist() == [0, 1, 2, 3, 4]
    assert caplog.text.count("the files overlap: passed over 3 ") == 1


def test_labelled_files_keep_the_rows_that_they_share(tmp_path):
    records = office(label="Benign")
    assert len(read(saved(tmp_path / "logs", records[::2], shuffled(records)))) == len(records) + len(records[::2])
