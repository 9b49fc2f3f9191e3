"""What a user types is understood or refused, and never quietly matches nothing."""

import csv
import io
import json

import pytest

from detector.errors import InputError
from detector.flows.batch import DAY_US
from driftgate.triage.searching import Hosts, moment_us, period_us, seconds_in
from driftgate.web.server import Address, check_address
from tests.support import attacks
from tests.support.desks import laid, lookups, recorded

KNOWN = [
    "192.168.2.115",
    "192.168.20.1",
    "10.0.0.1",
    "::1",
    "www.example.org",
    "163.com",
    "4.3.2.1.in-addr.arpa",
    "PC7",
]
FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state orig_pkts resp_pkts"
)


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("192.168.2.*", ["192.168.2.115"]),
        ("192.168.*.*", ["192.168.2.115", "192.168.20.1"]),
        ("10.0.0.1 0:0::1", ["10.0.0.1", "::1"]),
        ("10[.]0[.]0[.]1,", ["10.0.0.1"]),
        ("*.EXAMPLE.org", ["www.example.org"]),
        ("163.com, 4.3.2.1.in-addr.arpa", ["163.com", "4.3.2.1.in-addr.arpa"]),
        ("pc7", ["PC7"]),
        ("ample.org", []),
    ],
)
def test_hosts_are_read_as_people_write_them(typed, found):
    assert Hosts(typed).among(KNOWN) == set(found)


@pytest.mark.parametrize(
    "typed",
    [
        "192.168.2.ll5",
        "l92.168.2.115",
        "192.168.2",
        "192.168.2.1.5",
        "192.168.*.5",
        "10.0.0.256",
        "10.0.0.1:80",
        "ex*.org",
        ",",
    ],
)
def test_a_slip_in_a_host_is_refused(typed):
    with pytest.raises(InputError, match=r"10\.0\.0\.0/24"):
        Hosts(typed)


def test_times_are_read_as_the_page_writes_them_and_months_are_not_minutes():
    assert [seconds_in(each) for each in ("60 months", "60m", "2 Hours", "60 ms")] == [1800 * 86_400, 3600, 7200, None]
    assert moment_us("1970-01-02 00:00:01\u00a0UTC") == moment_us("1970-01-02T01:00:01+01:00") == DAY_US + 10**6
    assert period_us("1970-01-02", "1970-01-02") == period_us("1970-01-02", "1970-01-03") == (DAY_US, 2 * DAY_US)
    assert period_us(None, "1970-01-02", with_last_day=True) == (0, 2 * DAY_US)
    assert period_us(None, "1970-01-02T00:00", with_last_day=True) == period_us(None, "1970-01-02") == (0, DAY_US)
    with pytest.raises(InputError, match="must be the earlier"):
        period_us("1970-01-05", "1970-01-02")


def test_listen_takes_a_port_and_still_needs_a_token_off_loopback():
    assert Address.of("127.0.0.1:8481", None, None) == Address("127.0.0.1", 8481)
    assert Address.of("[::1]:8481", 8481, None) == Address.of("::1", 8481, None)
    for listen, port, words in (
        ("0.0.0.0:80", None, "--token"),
        ("localhost:1", 2, "--port"),
        ("a:70000", None, "65535"),
    ):
        with pytest.raises(InputError, match=words):
            Address.of(listen, port, None)
    with pytest.raises(InputError, match="an address alone"):
        check_address("127.0.0.1:8481", None)


@pytest.mark.parametrize("flag", ["--models", "--history"])
def test_the_monitor_refuses_a_mistyped_folder(cli, tmp_path, flag):
    assert "modles: no such folder" in cli("monitor", flag, tmp_path / "modles").refusal()


@pytest.fixture
def log(tmp_path):
    """A beacon every minute for five hours, and one other flow with a hostile uid."""
    ends = [(60 * minute, f"C{minute}", "10.0.0.5", "203.0.113.9") for minute in range(300)]
    ends.append((18_000, "=\x1b]0;x\x07<b>", "10.0.0.6", "203.0.113.9"))
    rows = [
        (1_704_099_600 + at, uid, src, 40_000 + at, dst, 443, "tcp", 1, 60, 90, "SF", 5, 5)
        for at, uid, src, dst in ends
    ]
    path = tmp_path / "conn.log"
    path.write_text("".join(json.dumps(dict(zip(FIELDS.split(), row, strict=True))) + "\n" for row in rows))
    return path


def test_flows_takes_several_hosts_and_prints_no_escape_or_formula(cli, log):
    assert len(cli("flows", log, "--host", "10.0.0.6", "--host", "10.9.9.9", "--json").records()) == 1
    assert (
        "301 flows" in cli("flows", log, "--host", "10.0.0.0/8", "--since", "2024-01-01", "--until", "2024-01-01").err
    )
    printed = cli("flows", log, "--host", "10.0.0.6", "--csv").out
    assert [row["uid"] for row in csv.DictReader(io.StringIO(printed))] == [r"'=\x1b]0;x\x07<b>"]
    assert "use --host" in cli("flows", "10.0.0.6", log).refusal()


def test_host_gives_peers_and_incidents_from_files_and_hunt_gives_findings(cli, log):
    [incident] = cli("hunt", log, "--json").records()
    assert [each["driftgate"]["flows"]["count"] for each in incident["findings"]] == [300]
    [view] = cli("host", "203.0.113.9", log, "--json").records()
    peers = [(each["address"], each["flows"], each["bytes_sent"], each["is_in_finding"]) for each in view["peers"]]
    assert peers == [("10.0.0.5", 300, 27_000, True), ("10.0.0.6", 1, 90, False)]
    assert [each["incident_id"] for each in view["incidents"]] == [incident["incident_id"]]
    assert [(each["service"], each["role"]) for each in view["services"]] == [("443/tcp", "server")]
    assert (view["timeline"]["step_s"], sum(view["timeline"]["flows"]), view["flows_begun"]) == (300, 301, 0)
    assert "It has a part in no incident" in cli("host", "10.0.0.6", log).out
    assert "No flow or lookup of 10.0.0.7" in cli("host", "10.0.0.7", log).out
    assert len(cli("flows", incident["incident_id"][:8], log, "--json").records()) == 300


def test_an_indicator_search_gives_flows_by_address_and_name_and_tells_of_lookups_alone(cli, tmp_path):
    answers = {"c2.bad.example": "203.0.113.1", "dead.bad.example": "", "fine.example": "203.0.113.2"}
    flows = laid(attacks.connections([0, 1, 2], "10.0.0.5", ["203.0.113.1", "203.0.113.2", "198.51.100.7"], 443))
    recorded(tmp_path / "history", lookups("10.0.0.5", answers), flows)
    (tmp_path / "list.txt").write_text("bad[.]example\n198.51.100.0/24\n")
    done = cli("flows", "--history", tmp_path / "history", "--indicators", tmp_path / "list.txt", "--json")
    found = [(each["dst_ip"], each["name"]) for each in done.records()]
    assert found == [("203.0.113.1", "c2.bad.example"), ("198.51.100.7", None)]
    assert "10.0.0.5 asked for dead.bad.example once" in done.err and "fine.example" not in done.err
    assert "has not caught up" in done.err and "No domain can be found" not in done.err


def test_a_search_for_a_domain_says_when_there_are_no_names_to_find_it_in(cli, log, tmp_path):
    (tmp_path / "list.txt").write_text("bad.example\n10.0.0.6\n")
    for question in (["host"], ["flows", "--host"]):
        assert "No domain can be found in the files" in cli(*question, "bad.example", log).err
        assert "No domain" not in cli(*question, "10.9.9.9", log).err
    assert "No domain can be found" in cli("flows", "--indicators", tmp_path / "list.txt", log).err


def test_a_search_that_finds_nothing_says_how_far_back_the_history_goes(cli, tmp_path):
    recorded(tmp_path / "history", laid(attacks.beacon("10.0.0.5")))
    done = cli("flows", "--history", tmp_path / "history", "--host", "bad.example")
    assert "0 flows in the history, whose first is of 2024-01-01" in done.err
    assert "No domain can be found in the history" in done.err


def test_the_report_is_one_file_that_loads_nothing_and_keeps_a_logs_text_as_text(cli, log, tmp_path, page):
    log.write_text(log.read_text().replace('"C7"', '"<img src=x onerror=alert(1)>"'))
    assert cli("hunt", log, "--report", tmp_path / "report.html").status == 0
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    shown = page.locator("section").text_content()
    for words in ("10.0.0.5 connected to", "calls: 300", "Timeline", "20 of 300", "<img src=x onerror=alert(1)>"):
        assert words in shown
    assert len(asked) == 1 and not page.locator("img, script").count() and page.locator(".bars i").count() == 60


def test_the_report_carries_the_warnings_of_its_hunt(cli, log, tmp_path):
    report = tmp_path / "report.html"
    cli("hunt", log, "--report", report)
    assert "Warning:" not in report.read_text()
    cli("hunt", log, "--report", report, "--home", "192.168.0.0/16")
    assert "Warning: sensor zeek: few of its flows touch the home network" in report.read_text()
