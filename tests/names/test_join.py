import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.flows.batch import Mark
from detector.names import directory, stage, turns
from detector.names.named import Basis
from detector.pipeline.arrivals import Arrivals
from tests.support.flows import pieces
from tests.support.names import CLIENT, PEER, RESOLVER, conn, dns, http, on_topic, shown, ssl, tick
from tests.support.sources import START_S

HOUR = 3600


def names_of(*events):
    return list(shown(on_topic(events)).names)


def test_a_flows_own_record_outranks_a_lookup_and_a_nameless_one_does_not():
    events = [
        dns(0, "dns.example", PEER),
        ssl(9, "tls.example"),
        ssl(2, None, "C2"),
        ssl(3, None, "C3", server="1.1.1.1"),
    ]
    flows = [conn(1), conn(2, "C2"), conn(3, "C3", server="1.1.1.1"), conn(4, "C4", client="10.0.0.2")]
    found = shown(on_topic([conn(-9, "C0"), *events, *flows]))
    assert list(found.names) == ["", "tls.example", "dns.example", "", ""]
    assert found.bases.tolist() == [Basis.UNKNOWN, Basis.TLS, Basis.DNS, Basis.BARE, Basis.NOT_LOOKED_UP]


def test_through_a_proxy_the_request_names_the_flow():
    connect = http(1, "far.example", method="CONNECT", uri="far.example:443")
    assert names_of(dns(0, "proxy.example", PEER), connect, ssl(1, None), conn(1)) == ["far.example"]


def test_a_connection_names_its_clients_later_ones_to_that_address_unless_that_is_a_proxy():
    later = [conn(60, "C2"), conn(61, "C3", client="10.0.0.2")]
    assert names_of(ssl(0, "a.example"), *later) == names_of(http(0, "a.example"), *later) == ["a.example", ""]
    assert names_of(http(0, "a.example", uri="http://a.example/"), *later) == ["", ""]
    assert names_of(ssl(0, "a.example") | {"id.resp_p": 3128}, *later) == ["", ""]


def test_a_record_without_a_uid_goes_by_its_ends_and_an_old_uid_names_nothing():
    assert names_of(ssl(0, "a.example", None), conn(0), conn(1, server="1.1.1.1")) == ["a.example", ""]
    assert names_of(ssl(0, "a.example"), conn(23 * HOUR), conn(25 * HOUR)) == ["a.example", ""]


@pytest.mark.parametrize("repeats", [1, 40])
def test_a_flow_gets_the_answer_of_its_own_time_however_far_the_lookups_have_run_on(repeats):
    later = [dns(100 + at, "second.example", PEER) for at in range(repeats)]
    flows = [conn(-10), conn(-1), conn(50), conn(99.5), conn(100)]
    expected = ["", *["first.example"] * 3, "second.example"]
    assert names_of(dns(0, "first.example", PEER), *later, *flows) == expected


def test_an_answer_lasts_for_its_ttl_and_a_grace_which_each_flow_renews():
    lookup = dns(0, "a.example", PEER, ttl=600)
    assert names_of(lookup, conn(HOUR + 590)) == ["a.example"] and names_of(lookup, conn(HOUR + 610)) == [""]
    calls = [conn(at * 3000) for at in range(1, 9)]
    assert names_of(lookup, *calls, conn(8 * HOUR)) == [*["a.example"] * 8, ""]


def test_lookups_say_nothing_of_flows_long_after_the_last():
    found = shown(on_topic([dns(0, "a.example", "1.1.1.1"), conn(HOUR), conn(7 * HOUR)]))
    assert found.bases.tolist() == [Basis.NOT_LOOKED_UP, Basis.UNKNOWN]


@pytest.mark.parametrize("lag_s", [-480, 480])
def test_a_log_that_runs_minutes_behind_or_ahead_changes_nothing(lag_s):
    def events(lag_s):
        timed = [(-999, each) for each in (conn(0), conn(0), ssl(0, "first.example", "C"), dns(0, "first.example"))]
        for call in range(60):
            at_s = 20 + call * 30
            server = f"192.0.2.{call}"
            timed += [(at_s + lag_s, dns(at_s - 5, f"d{call}.example", server))]
            timed += [(at_s + lag_s, ssl(at_s, f"t{call}.example", f"T{call}"))]
            timed += [(at_s + 1, conn(at_s - 5, "D", server=RESOLVER, service="dns"))]
            timed += [(at_s + 1, conn(at_s, f"T{call}", service="ssl")), (at_s + 1, conn(at_s, "P", server=server))]
        return on_topic([event for _, event in sorted(timed, key=lambda pair: pair[0])])

    found = shown(events(lag_s))
    expected = shown(events(0))
    assert list(found.names) == list(expected.names) and np.count_nonzero(found.names) == 120
    assert np.array_equal(found.clocks_us, expected.clocks_us)


def test_a_flow_waits_only_for_a_record_that_is_due_and_not_for_ever():
    def passed(*events, ticks=()):
        return len(shown([*on_topic([ssl(0, "a.example"), conn(0), *events]), *map(tick, ticks)], ends=False))

    assert passed(conn(1, service="ssl"), conn(2, "C2", service="http"), conn(3, "C3")) == 4
    assert passed(conn(1, "C2", service="ssl"), conn(2, "C3")) == 1
    assert passed(conn(1, "C2", service="ssl"), ssl(70, "b.example", "C4"), conn(71, "C3")) == 3
    assert passed(conn(1, "C2", service="ssl"), ticks=[590]) == 1
    assert passed(conn(1, "C2", service="ssl"), ticks=[610]) == 2


def test_lookups_alone_keep_the_clock_and_one_wrong_date_does_not_move_it():
    lookups = [dns(at * 10, "a.example") for at in range(20)]
    records = on_topic([*lookups[:5], dns(9e8, "wrong.example"), *lookups[5:]])
    found = shown(records, ends=False).records
    assert 10 < len(found) < 20 and np.array_equal(found.clocks_us, found.batch.times_us)
    assert len(shown([*records, tick(200)], ends=False).records) == 20


def test_the_clock_carries_on_when_lookups_are_set_back_or_flows_come_long_after_their_names():
    days = [dns(day * 86_400 + at * 60, "a.example") for day in (9, 0) for at in range(30)]
    steps_s = np.diff(shown(on_topic(days)).records.clocks_us) / 1e6
    assert steps_s.min() >= 0 and steps_s.max() <= 240 and (steps_s == 60).sum() > 50
    found = shown(on_topic([*days[30:], *(conn(at * 60 - 5 * HOUR) for at in range(10))]))
    assert np.diff(found.clocks_us).min() > 50e6


def test_lookups_go_on_when_the_flows_have_stopped_but_not_while_they_come():
    lookups = [dns(at * 60, "a.example") for at in range(1, 40)]
    assert len(shown(on_topic([conn(0), conn(1), *lookups]), ends=False).records) == 26
    ahead = [event for at, lookup in enumerate(lookups) for event in (conn(at - HOUR), lookup)]
    assert not len(shown(on_topic([conn(-HOUR), *ahead]), ends=False).records)


def test_a_resolver_relays_what_its_clients_have_just_asked_and_nothing_else():
    def upstream(at_s, name):
        return dns(at_s, name, client=RESOLVER, server="9.9.9.9")

    events = [
        upstream(0.1, "b.a.example"),
        dns(0, "c.b.a.example"),
        upstream(1, "own.example"),
        upstream(99, "a.example"),
    ]
    itself = [dns(at, "a.example", client=CLIENT, server=CLIENT) for at in (100, 101)]
    assert shown(on_topic(events + itself)).records.is_relayed.tolist() == [False, True, False, False, False, False]


def test_records_that_alternate_quickly_are_gathered_for_a_few_seconds_and_slow_ones_never_wait():
    def turns_of(gap_s):
        events = [each for at in range(200) for each in (ssl(at * gap_s, "a.example"), conn(at * gap_s))]
        gathering = turns.Turns()
        return [len(each) for record in on_topic(events) for each in gathering.take(record)]

    assert turns_of(2) == [1] * 400
    assert len(turns_of(0.04)) < 25 and 250 <= sum(turns_of(0.04)) < 400


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(directory, "MOST_ENTRIES", 32)
    monkeypatch.setattr(stage, "MOST_WAITING", 24)
    monkeypatch.setattr(turns, "_FREE_TURNS", 1)
    monkeypatch.setattr(turns, "_MOST_GATHERED", 6)
    monkeypatch.setattr(stage, "_ROOM_EVERY_RECORDS", 16)


@pytest.mark.parametrize("flooder", [CLIENT, "10.0.0.66"])
def test_a_flood_of_names_is_bounded_and_takes_no_name_that_is_in_use(small_limits, flooder):
    def flood(count):
        for at in range(count):
            yield dns(3 + at / 100, f"{at}.flood.example", f"198.18.{at // 250}.{at % 250}", client=flooder)
            yield ssl(3 + at / 100, f"{at}.flood.example", f"F{at}", client="10.0.0.66")

    def size(count):
        arrivals = Arrivals("lab")
        for record in on_topic([conn(0), conn(1), *flood(count)]):
            arrivals.read(record)
        return sum(len(section.encode(content)) for section, content in arrivals.save().items())

    before = [dns(0, "kept.example", PEER), ssl(0, "long.example", "L", server="1.1.1.1"), conn(1), conn(2)]
    found = shown(on_topic([*before, *flood(400), conn(30), conn(0, "L", server="1.1.1.1", duration=40.0)]))
    assert list(found.names) == [*["kept.example"] * 3, "long.example"] and len(found.records) == 802
    assert size(1600) < 1.2 * size(400)


def disorderly(seed):
    draw = np.random.default_rng(seed)
    events = []
    at_s = 0
    for _ in range(60):
        at_s += draw.choice([1, 30, 400, 4000, -200_000], p=[0.4, 0.4, 0.12, 0.06, 0.02])
        kind = draw.integers(4)
        for _ in range(draw.integers(1, 8)):
            own_s = float(at_s + draw.choice([0, 3, -300, 1e6], p=[0.6, 0.3, 0.08, 0.02]))
            name = f"n{draw.integers(9)}.example"
            uid = f"C{draw.integers(30)}"
            server = f"192.0.2.{draw.integers(5)}"
            flow = conn(own_s, uid, server=server, service=str(draw.choice(["-", "ssl", "dns"])))
            events.append([flow, flow, dns(own_s, name, server), ssl(own_s, name, uid)][kind])
    records = on_topic(events)
    return [
        each
        for record in records
        for each in [record, *[tick(record.headers["time_us"][-1] / 1e6 - START_S)] * (draw.random() < 0.1)]
    ]


def test_batching_and_restores_change_nothing_and_the_clock_never_runs_backwards(small_limits):
    @given(st.integers(0, 10_000), st.booleans())
    def check(seed, restores):
        records = disorderly(seed)
        singly = [part for each in records for part in ([each] if isinstance(each, Mark) else pieces(each, range(99)))]
        whole = shown(records)
        cut = shown(records, restores) if restores else shown(singly)
        for one, other, fields in (
            (whole, cut, ("names", "bases", "clocks_us", "clock_us")),
            (whole.records, cut.records, ("clocks_us", "dates_us", "places", "is_relayed")),
            (whole.records.batch, cut.records.batch, ("headers", "names")),
        ):
            assert all(np.array_equal(getattr(one, name), getattr(other, name)) for name in fields)
        assert len(whole) + len(whole.records) == sum(len(each) for each in records if not isinstance(each, Mark))
        merged_us = np.insert(whole.clocks_us, whole.records.places, whole.records.clocks_us)
        assert (np.diff(np.append(merged_us, whole.clock_us)) >= 0).all()

    check()
