"""The history's files, without Kafka."""

import errno
import shutil
import time
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow.dataset as ds
import pytest

from detector.errors import InputError
from detector.flows.addresses import addresses_of, format_address
from detector.flows.batch import DAY_US, FlowBatch
from detector.incidents.finder import FlowFinder
from detector.names.text import no_names
from driftgate.history import reading, sorted_file, writing
from driftgate.history.catalog import Place
from driftgate.history.query import Found, Query
from driftgate.history.reading import History
from driftgate.history.writing import HistoryWriter, Limits
from driftgate.offline import register_of
from driftgate.triage.searching import Hosts
from tests.support import attacks
from tests.support.desks import alerts_on, laid, lookups, recorded
from tests.support.flows import START_US, pieces, stream, traffic


@pytest.fixture(autouse=True)
def small_row_groups(monkeypatch):
    monkeypatch.setattr(sorted_file, "_GROUP_ROWS", 64)


@pytest.fixture(scope="module")
def days():
    return stream(traffic(1200), step_us=200_000_000)


def write(folder, *parts, limits=None, written_ms=0):
    with closing(HistoryWriter(folder, limits or Limits())) as writer:
        for flows in parts:
            writer.add(Found(flows, no_names(len(flows))), written_ms=written_ms)
            writer.commit(Place(offsets={0: int(flows.headers["row"][-1]) + 1}))
        return writer


def rows_in(folder, query=None):
    return [row for found in History(folder).search(query or Query()) for row in found.flows.headers["row"].tolist()]


def rows_on_disk(folder):
    return sorted(ds.dataset(folder / "flows", partitioning="hive").to_table(["row"])["row"].to_pylist())


def test_flows_come_back_whole_and_in_order_from_few_files_that_others_can_query(tmp_path, days):
    flows = replace(days.with_own(("risk",)), sensor="../a b/\u00fc", headers=days.headers.copy())
    flows.column("risk")[600:] = 0.5
    flows.headers["src_ip"][:3] = addresses_of(["2001:db8::1", "Hidden-Host", ""])
    flows.headers["time_us"][900] -= DAY_US
    write(tmp_path, *pieces(flows, range(0, 1200, 40)))
    [back] = History(tmp_path).latest(0, 5000)
    assert (back.sensor, back.own, back.headers.tolist()) == (flows.sensor, flows.own, flows.headers.tolist())
    assert np.array_equal(back.values[:, :-2], flows.values[:, :-2], equal_nan=True)
    assert np.array_equal(back.column("risk"), flows.column("risk"), equal_nan=True)
    table = ds.dataset(tmp_path / "flows", partitioning="hive").to_table()
    assert len(table) == 1200 and set(table["sensor"].to_pylist()) == {flows.sensor}
    assert len(set(table["day"].to_pylist())) == 4 and len(History(tmp_path).catalog.segments) <= 12


def test_a_small_commit_merges_with_its_like_and_rewrites_no_large_file(tmp_path, days):
    write(tmp_path, days[:200], days[200:210], days[210:220])
    assert [each.rows for each in History(tmp_path).catalog.segments] == [200, 20]


def test_training_gets_the_latest_flows_that_were_written_since_a_time(tmp_path, days):
    write(tmp_path, days[:700], written_ms=1000)
    write(tmp_path, days[700:], written_ms=2000)
    for since_ms, most, first in ((0, 100, 1100), (0, 900, 300), (1500, 900, 700)):
        [flows] = History(tmp_path).latest(since_ms, most)
        assert flows.headers["row"].tolist() == list(range(first, 1200))
    assert History(tmp_path).latest(3000, 900) == []


@pytest.mark.parametrize("typed", ["10.0.0.0/8", "10.0.1.0/28", "0.0.0.0/0", "2001:DB8::/32", "hidden-HOST", "first"])
def test_a_search_finds_what_reading_every_flow_would(tmp_path, days, typed):
    flows = days[np.arange(len(days))]
    flows.headers["dst_ip"][[5, 700]] = addresses_of(["2001:db8::1", "Hidden-Host"])
    write(tmp_path, flows)
    hosts = Hosts(format_address(flows.headers["src_ip"][0]) if typed == "first" else typed)
    for query in (Query((hosts,)), Query((hosts,), *flows.headers["time_us"][[5, 701]])):
        expected = query.pick(Found(flows, no_names(len(flows)))).flows.headers["row"].tolist()
        assert expected and rows_in(tmp_path, query) == expected
    assert sum(History(tmp_path).contacts(hosts, "flows")["count"].to_pylist()) == len(
        rows_in(tmp_path, Query((hosts,)))
    )


def test_a_domain_finds_the_flows_of_its_subdomains_and_not_of_a_lookalike(tmp_path):
    answers = {"a.example.org": "203.0.113.1", "badexample.org": "203.0.113.2", "example.org": "203.0.113.3"}
    flows = laid(attacks.connections([0, 1, 2, 3], "10.0.0.5", [*answers.values(), "203.0.113.4"], 443))
    source = recorded(tmp_path, lookups("10.0.0.5", answers), flows)
    [found] = source.search(Query((Hosts("Example[.]org"),)))
    assert found.names.tolist() == ["a.example.org", "example.org"]
    assert sorted(source.lookups(Hosts("example.org, 10.0.0.5"))["name"].to_pylist()) == sorted(answers)


@pytest.mark.parametrize("held", [0, 10**6])
def test_each_finding_has_its_flows_of_the_stream_even_when_they_were_recorded_twice(tmp_path, monkeypatch, held):
    monkeypatch.setattr(reading, "_HELD_FLOWS", held)
    kinds = attacks.beacon("10.0.7.5"), attacks.port_scan("10.0.7.6"), attacks.guessing("10.0.1.9", 3)
    flows = attacks.laid_over(stream(traffic(500), step_us=60_000_000), *kinds, attacks.flood("10.0.1.7", 300))
    runs = [run.details for run in register_of(alerts_on(flows)).grouping.runs.values()]
    runs += [each.driftgate for each in alerts_on(flows) if not each.driftgate.update]
    write(tmp_path, *pieces(flows, [800]), flows)
    assert len({run.kind for run in runs}) >= 3
    for run in runs:
        found = FlowBatch.join([each.each_once().flows for each in History(tmp_path).of_runs([run])])
        assert found.headers["row"].tolist() == FlowFinder([run]).pick(flows).headers["row"].tolist()
    assert not any(History(tmp_path).of_runs([msgspec.structs.replace(runs[0], sensor="other")]))


def test_the_oldest_go_past_the_limit_in_bytes_and_all_go_when_their_time_is_up(tmp_path, days, monkeypatch):
    writer = write(tmp_path, *pieces(days, range(0, 1200, 100)), limits=Limits(3600, 300_000))
    kept = rows_in(tmp_path)
    assert kept == list(range(writer.dropped_for_room, 1200)) == rows_on_disk(tmp_path) and 100 < len(kept) < 1000
    assert sum(each.stat().st_size for each in tmp_path.rglob("*.parquet")) <= 300_000
    with closing(HistoryWriter(tmp_path, Limits(3600, 200_000))) as writer:
        writer.expire()
        assert 0 < len(rows_in(tmp_path)) < len(kept)
        later = time.time() + 3601
        monkeypatch.setattr(time, "time", lambda: later)
        writer.expire()
    assert not rows_in(tmp_path) and not list(tmp_path.glob("*/day=*"))


@pytest.mark.parametrize("failing", ["write_sorted", "write_whole", "_sync", "_delete_replaced"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_commit_that_is_cut_off_at_any_step_loses_and_doubles_nothing(tmp_path, days, monkeypatch, failing, fault):
    """After a full disk the same writer tries again. After a crash, another goes on from the stored offset."""
    write(tmp_path, days[:100])
    owner = HistoryWriter if failing == "_delete_replaced" else writing
    real = getattr(owner, failing)

    def fail(*arguments):
        if failing == "write_sorted":
            real(*arguments)
        raise fault

    with closing(HistoryWriter(tmp_path, Limits())) as writer:
        writer.add(Found(days[100:400], no_names(300)))
        with monkeypatch.context() as patch, pytest.raises(type(fault)):
            patch.setattr(owner, failing, fail)
            writer.commit(Place(offsets={0: 400}))
        assert rows_in(tmp_path) == list(range(History(tmp_path).catalog.place.offsets[0]))
        if isinstance(fault, OSError):
            writer.commit(Place(offsets={0: 400}))
    write(tmp_path, days[History(tmp_path).catalog.place.offsets[0] :])
    assert rows_in(tmp_path) == rows_on_disk(tmp_path) == list(range(1200)) and not list(tmp_path.rglob("*.draft"))


def test_it_leaves_the_last_of_the_disk_to_detection(tmp_path, days, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(total=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=60 * 10**6))
    write(tmp_path, days[:100])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=40 * 10**6))
    with pytest.raises(OSError, match="nearly full"):
        write(tmp_path, days[100:])
    assert rows_on_disk(tmp_path) == list(range(100))


def test_a_search_is_whole_though_its_files_are_merged_while_it_runs(tmp_path, days):
    write(tmp_path, days[:500], days[500:520])
    search = History(tmp_path).search(Query())
    first = next(search)
    write(tmp_path, days[520:690])
    assert [row for found in (first, *search) for row in found.flows.headers["row"]] == list(range(690))


def test_a_folder_that_is_in_use_foreign_newer_or_damaged_is_named(tmp_path, days):
    write(tmp_path, days)
    with closing(HistoryWriter(tmp_path, Limits())), pytest.raises(InputError, match="another `driftgate history`"):
        HistoryWriter(tmp_path, Limits())
    first = min(tmp_path.glob("flows/*/*/*.parquet"))
    first.write_bytes(b"PAR1")
    with pytest.raises(InputError, match=f"{first.name}: is corrupt"):
        rows_in(tmp_path)
    first.unlink()
    with pytest.raises(InputError, match="a file is missing"):
        rows_in(tmp_path)
    write(tmp_path)
    assert rows_in(tmp_path) == np.flatnonzero(days.headers["time_us"] // DAY_US > START_US // DAY_US).tolist()
    (tmp_path / "catalog.json").write_text('{"format_version": 2, "segments": 7}')
    with pytest.raises(InputError, match="upgrade driftgate"):
        rows_in(tmp_path)
    shutil.copytree(tmp_path / "flows", tmp_path / "foreign/flows")
    with pytest.raises(InputError, match="give an empty folder"):
        write(tmp_path / "foreign")
