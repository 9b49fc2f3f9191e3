"""From an incident to everyone involved, on real logs."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.desks import ask
from tests.support.processes import Process, until


@pytest.fixture
def hunted(samples, tmp_path):
    """The address of `hunt --serve` on a sample."""
    started = []

    def start(sample):
        started.append(Process(tmp_path, "hunt", samples / sample, "--serve", "--port", 0))
        return started[-1].says(r"page is at (\S+)")[1]

    yield start
    assert [each.stop().status for each in started] == [0]


def follow(page, section, host):
    page.locator(section).get_by_role("link", name=host, exact=True).first.click()
    expect(page.locator("#host-name")).to_have_text(host)
    expect(page.locator("#host-peers")).to_be_visible()


def test_trickbot_is_followed_from_the_client_to_its_server_and_on_to_the_domain_controller(hunted, page):
    page.goto(hunted("range/trickbot-week"))
    page.locator(".incident > summary", has_text="172.16.9.233").first.click()
    follow(page, ".incident[open]", "172.16.9.233")
    expect(page.locator("#host-asked_for")).to_be_visible()
    follow(page, "#host-peers", "24.119.69.70")
    expect(page.locator("#host-peers a.host")).to_have_text(["172.16.9.233", "172.16.9.5"])
    follow(page, "#host-peers", "172.16.9.5")
    for server in ("206.130.141.255", "68.4.173.10"):
        expect(page.locator("#host-peers").get_by_role("link", name=server)).to_have_count(1)
    page.locator("#host-incidents a", has_text="172.16.9.5 ").first.click()
    expect(page.locator(".incident[open] .flow-list")).to_contain_text("172.16.9.5:")


def test_merlin_is_followed_from_the_agent_to_its_controller_which_nobody_else_calls(hunted, page, samples):
    [beacon] = json.loads((samples / "networks/truth.json").read_text())["merlin-2"]["findings"]
    page.goto(hunted("networks/merlin-2"))
    page.locator(".incident > summary", has_text=beacon["dst"]).first.click()
    follow(page, ".incident[open]", beacon["dst"])
    expect(page.locator("#host-peers a.host")).to_have_text([beacon["src"]])
    follow(page, "#host-peers", beacon["src"])
    expect(page.locator("#host-peers tr", has_text=beacon["dst"])).to_contain_text("in a finding")


def test_no_host_that_nmap_scanned_is_cleared(hunted):
    api = f"{hunted('networks/nmap')}api/incidents"
    scanned = {}
    for listed in ask(f"{api}?kind=scan")["incidents"]:
        name = listed["incident"]["incident_id"]
        scanned |= {pair["dst_ip"]: name for pair in ask(f"{api}/{name}/flows")["pairs"]}
    until(lambda: not ask(f"{api}?host=10.0.2.9")["in_doubt"])
    assert "10.0.2.9" in scanned and len(scanned) > 150
    for host, name in scanned.items():
        assert (name, None) in [
            (each["incident"]["incident_id"], each["doubt"]) for each in ask(f"{api}?host={host}")["incidents"]
        ]
    assert not ask(f"{api}?host=203.0.113.1")["found"]
