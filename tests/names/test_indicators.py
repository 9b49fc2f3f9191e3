import gzip

import numpy as np
import pytest

from detector import health
from detector.analysers.finding import HIGH, LOW, MEDIUM
from detector.errors import InputError
from detector.flows.addresses import addresses_of
from detector.flows.batch import Mark
from detector.indicators import watching
from detector.indicators.lists import Indicators
from detector.pipeline.detector import Detector
from detector.settings import Settings
from tests.support.flows import pieces
from tests.support.names import CLIENT, PEER, RESOLVER, conn, dns, findings, http, on_topic, ssl, write_logs

LISTS = {
    "plain": f"# ours\n\nBad.Example.  # a note\n  {PEER}\t// another\n198.51.100.0/24 ; SBL1\n",
    "defanged": "hxxps://bad[.]example/\n203.0.113[.]7:443\n198[.]51[.]100[.]0/24\n",
    "spaced": "bad [dot] example\n203(.)0(.)113(.)7\n198.51.100.0 - 198.51.100.255\n",
    "hosts": f"127.0.0.1 localhost\n0.0.0.0 bad.example\n{PEER} seen in March\n198.51.100.9/24\n",
    "blocker": f"! title\n||bad.example^\n||{PEER}^\n198.51.100.0/24\n",
    "one column": f"indicator\r\n*.bad.example\r\n{PEER}\r\n198.51.100.0/24\r\n",
    "one line": f"bad.example, {PEER}, 198.51.100.0/24\n",
    "csv": f'Source,IOC Value,Comment\ngood.example,bad.example,"a, note"\ngood.example,{PEER},\nx,198.51.100.0/24,\n',
    "two columns": f"domain;ip;reporter\nbad.example;{PEER};good.example\n;198.51.100.0/24;good.example\n",
    "in a comment": f'# "seen","dst_ip","ref"\n"1", "{PEER}", "good.example"\n2,bad.example,\n3,198.51.100.0/24,',
    "no header": f"good.example,bad.example,1\ngood.example,{PEER},2\ngood.example,198.51.100.0/24,3\n",
    "netmask": f"bad.example\nhttp://{PEER}/123\n198.51.100.0 255.255.255.0\n",
    "blocker's options": f"||bad.example^$third-party\n`{PEER}`\n198.51.100.0/24\n",
    "c2 column": f"Domain,Network,C2 Server\nbad.example,198.51.100.0/24,{PEER}\n",
    "zeek": f"#fields\tindicator\tindicator_type\nbad.example\tIntel::DOMAIN\n{PEER}\tIntel::ADDR\n198.51.100.0/24\t\n",
}
NAMES = np.array(["bad.example", "a.b.bad.example", PEER, "notbad.example", "example", "good.example", ""], object)
ADDRESSES = addresses_of([PEER, "198.51.100.255", "198.51.101.0", "0.0.0.0", "127.0.0.1", "::cb00:7107", "pc", ""])


def read(tmp_path, content):
    (tmp_path / "list").write_bytes(content.encode() if isinstance(content, str) else content)
    return Indicators.read([tmp_path / "list"])


@pytest.mark.parametrize("form", LISTS)
def test_the_lists_that_people_have_mean_the_same(tmp_path, form, caplog):
    indicators = read(tmp_path, LISTS[form])
    assert ("passed over" in caplog.text) == (form == "hosts")  # its line for localhost
    assert indicators.hold_names(NAMES).tolist() == [True] * 3 + [False] * 4
    assert indicators.hold_addresses(ADDRESSES).tolist() == [True] * 2 + [False] * 6 and len(indicators) == 3


def test_ranges_in_two_columns_and_lines_of_several_lose_nothing(tmp_path):
    ranges = read(tmp_path, "# top\nStart\tEnd\tAttacks\temail\n198.51.100.0\t198.51.100.255\t9\tgood.example\n")
    assert len(ranges) == 1 and ranges.of_name("198.51.100.9")
    assert len(read(tmp_path, "a.example, b.example\nc.example, d.example, e.example\nf.example,g.example\n")) == 7


def test_misps_pairs_are_two_entries_and_its_references_are_none(tmp_path, caplog):
    indicators = read(tmp_path, f"id,type,value\n1,domain|ip,bad.example|{PEER}\n2,link,https://good.example/\n")
    assert indicators.hold_names(NAMES).tolist() == [True] * 3 + [False] * 4 and "passed over 1 " in caplog.text


def test_encodings_notes_and_the_narrowest_entry(tmp_path):
    text = "bücher.example # \x1b[2Jnote\n2001:DB8::/32\n2001:db8:1::/48\n[2001:db8::1]:443\n.test\nhttp://host.example/x?y"
    for content in (text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())):
        indicators = read(tmp_path, content)
        assert indicators.of_name("www.xn--bcher-kva.example").note == "[2Jnote"
        found = map(indicators.of_address, addresses_of(["2001:db8:1::5", "2001:db8:2::5", "2001:db8::1"]).tolist())
        assert [each.value for each in found] == ["2001:db8:1::/48", "2001:db8::/32", "2001:db8::1"]
        assert indicators.of_name("a.test") and indicators.of_name("host.example")
        assert not indicators.of_name("www.host.example")
    assert read(tmp_path, LISTS["hosts"]).of_name("198.51.100.1").value == "198.51.100.0/24"
    assert read(tmp_path, LISTS["csv"]).of_name("bad.example").note == "a, note"


def test_what_is_no_indicator_is_counted_and_a_list_of_nothing_else_is_refused(tmp_path, caplog):
    junk = [
        "d41d8cd98f00b204e9800998ecf8427e",
        "com",
        "0.0.0.0/0",
        "10.0.0.1/99",
        "1.2.3.400",
        "me@mail.example",
        "9.9",
    ]
    assert len(read(tmp_path, "\n".join(["bad.example", *junk]))) == 1
    assert "passed over 7 lines" in caplog.text and "line 2 is 'd41d" in caplog.text
    with pytest.raises(InputError, match="holds no address, network or domain; line 1"):
        read(tmp_path, "\n".join(junk))
    assert not len(read(tmp_path, "# nothing today\n")) and "the list is empty" in caplog.text


def test_a_list_is_read_again_once_it_has_settled_and_a_fault_keeps_the_old_one(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_LOOK_EVERY_S", 0)
    told = []
    monkeypatch.setattr(health, "listeners", [told.append])
    one, other = tmp_path / "one", tmp_path / "other"
    one.write_text("a.example\n")
    lists = watching.WatchedLists((str(one), str(other)))
    assert len(lists.current()) == 1 and "indicators are missing" in told[-1].text
    other.write_text("b.example\nc.example\n")
    assert [len(lists.current()) for _ in range(3)] == [1, 3, 3] and told[-1].status == "ok"
    loaded = lists.current()
    other.unlink()
    assert all(lists.current() is loaded for _ in range(3)) and "the old indicators stay" in told[-1].text
    one.write_text("")
    other.write_text("")
    assert [len(lists.current()) for _ in range(2)] == [3, 0] and told[-1].status == "warning"


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "feed.txt").write_text(f"bad.example # a loader\n{PEER}\n198.51.100.0/24\nhttp://files.example/a.exe\n")
    return tmp_path / "feed.txt"


FAILED = {"conn_state": "S0", "resp_pkts": 0, "resp_bytes": 0, "orig_bytes": 0}
INBOUND = {"client": PEER, "server": CLIENT, "local_orig": False, "local_resp": True}
PROXY = {"server": "10.0.0.8", "method": "CONNECT", "uri": "bad.example:443"}
CONTACTS = {
    "answered": ([conn(0)], [HIGH]),
    "unanswered": ([conn(0, server="198.51.100.9", **FAILED)], [MEDIUM]),
    "a lookup": ([dns(0, "www.bad.example")], [LOW]),
    "many lookups": ([dns(at, "www.bad.example") for at in range(12)], [MEDIUM]),
    "an answer": ([dns(0, "other.example", "1.1.1.1", PEER)], [LOW]),
    "a lookup and its flow": ([dns(0, "bad.example", "1.1.1.1"), conn(1, server="1.1.1.1")], [LOW, HIGH]),
    "a handshake alone": ([ssl(0, "bad.example", server="1.1.1.1")], [HIGH]),
    "through a proxy": ([http(0, "bad.example", **PROXY)], [HIGH]),
    "a proxy's refusal": (
        [http(0, "bad.example", **PROXY, status_code=403), conn(0, server="10.0.0.8", port=3128, local_resp=True)],
        [MEDIUM],
    ),
    "the host of a URL": ([ssl(0, "files.example", server="1.1.1.1")], [MEDIUM]),
    "a lookup of that host": ([dns(0, "files.example")], [LOW]),
    "a blocked probe": ([conn(0, **INBOUND, **FAILED)], []),
    "an answered outsider": ([conn(0, **INBOUND), conn(1, **INBOUND | {"client": "198.51.100.1"})], [LOW]),
    "a download by one": ([conn(0, **INBOUND, resp_bytes=9e6, resp_ip_bytes=1e7, resp_pkts=7000)], [MEDIUM]),
    "an outsider's Host header": ([http(0, "bad.example", client="1.1.1.1", server=CLIENT)], []),
    "a resolver's relay": ([dns(0, "bad.example"), dns(1, "bad.example", client=RESOLVER, server="9.9.9.9")], [LOW]),
    "near misses": ([conn(0, server="203.0.113.8"), dns(0, "bad.example.org"), dns(1, "notbad.example")], []),
}


@pytest.mark.parametrize("case", CONTACTS)
def test_the_further_a_contact_got_the_more_serious_it_is(listed, case):
    events, severities = CONTACTS[case]
    found = findings(events, "indicator", indicators=listed)
    assert [each.alert.severity for each in found] == severities
    assert all(each.driftgate.key == CLIENT and each.driftgate.final for each in found)


def test_a_peer_that_everyone_has_long_used_counts_for_less(tmp_path):
    (tmp_path / "list").write_text("other.example\n")
    detector = Detector(None, Settings(behaviour=True, indicators=tmp_path / "list"))
    detector.process(on_topic([conn(at * 200, client=f"10.0.1.{at % 20}") for at in range(40)]))
    (tmp_path / "list").write_text(f"{PEER}\n")
    watching.watched(detector.settings.indicators).load()
    assert [each.alert.severity for each in detector.process(on_topic([conn(8000)])).alerts] == [MEDIUM]


def test_a_contact_is_told_at_once_whatever_the_batches_and_ends_after_a_quiet_day(listed):
    calls = [conn(at * 100, **(FAILED if at < 30 else {})) for at in range(60)]
    events = [
        *calls,
        *(dns(at * 500 + 1, "bad.example") for at in range(12)),
        *(conn(1e5 + at, server="1.1.1.1") for at in range(9)),
    ]
    records = on_topic(sorted(events, key=lambda each: each["ts"]))
    settings = Settings(behaviour=True, indicators=[listed])
    expected = Detector(None, settings).process(records).alerts
    detector = Detector(None, settings)
    alerts = []
    for part in (part for record in records for part in pieces(record, [1, 3])):
        alerts += detector.process([part]).alerts
        stored = detector.snapshot()
        (detector := Detector(None, settings)).restore(stored)
    own = [each for each in alerts if each.dest_ip == PEER and each.driftgate.kind == "indicator"]
    assert alerts == expected and not detector.process([Mark("lab", "end")]).alerts
    assert [(each.alert.severity, each.driftgate.flows.count) for each in own] == [(2, 1), (2, 28), (1, 31), (1, 60)]


def test_hunt_names_the_entry_and_refuses_a_list_that_it_cannot_read(tmp_path, listed, cli):
    logs = write_logs(tmp_path / "logs", conn=[conn(1, server="1.1.1.1")], dns=[dns(0, "c2.bad.example", "1.1.1.1")])
    [incident] = cli("hunt", logs, "--indicators", listed, "--json").records()
    assert (incident["severity"], incident["kinds"]) == (HIGH, ["indicator"]) and "bad.example" in incident["names"]
    assert "c2.bad.example (1.1.1.1:443) once; feed.txt lists bad.example: a loader" in incident["title"]
    assert "none.txt: cannot be read" in cli("hunt", logs, "--indicators", tmp_path / "none.txt").refusal()


def test_a_findings_selector_picks_the_flows_of_its_contacts_and_no_others(listed):
    flows = [conn(0, **INBOUND), conn(1, **INBOUND | {"client": "1.1.1.1"}), conn(2), conn(3, server="1.1.1.1")]
    [batch] = on_topic(flows)
    found = findings(flows, "indicator", indicators=listed)
    assert [np.flatnonzero(each.driftgate.selector.holds(batch)).tolist() for each in found] == [[0], [2]]
