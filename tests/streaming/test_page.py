"""The live page in a real browser, and its guards."""

import json
import re
from urllib.error import HTTPError
from urllib.request import Request

from playwright.sync_api import expect

import driftgate
from detector.wire.flows import encode_mark
from producers.generated import THEFT
from tests.support.flows import END, messages, stream, traffic
from tests.support.processes import fetch, until

SENSOR = "<img src=x onerror=alert(1)><b>lab</b>"
TOKEN = "a-token-of-enough-length"


def test_an_analyst_watches_a_replay_opens_an_incident_and_marks_it(embedded, page, week, trained):
    monitor, addresses = embedded.start("monitor", "--port", 0), set()
    address = monitor.says(r"page is at (\S+)")[1]
    page.on("request", lambda request: addresses.add(request.url))
    page.goto(address)
    expect(page.locator("#status")).to_have_text("Waiting for flows")
    expect(page.locator("#no-incidents")).to_contain_text("nothing is known")

    worker = embedded.worker(trained, "--twin")
    replay = embedded.start("replay", week, "--days", "thu", "--sensor", SENSOR, "--speed", 6000)
    expect(page.locator("#status")).to_have_text("Live")
    incident = page.locator(".incident", has_text="from 203.0.113.66").first
    incident.locator("summary").first.click()
    expect(incident).to_contain_text(f"Seen by {SENSOR}")
    expect(page.locator("#sensor")).to_have_text(SENSOR)
    incident.locator(".alert summary").first.click()
    expect(incident.locator(".alert").first).to_contain_text("against a threshold of")
    expect(page.locator("#scores .legend")).to_contain_text("true attack")
    assert replay.wait().status == 0
    expect(page.locator("#tiles")).to_contain_text("3,000 flows scored")

    figures = page.locator("#figures").inner_text()
    incident.get_by_role("button", name="Mark as benign").click()
    expect(incident).to_contain_text("marked benign")
    expect(incident.get_by_role("status")).to_contain_text(re.compile(r"Labelled [4-9]\d\d flows benign"))
    assert page.locator("#figures").inner_text() == figures and "frozen" in figures

    incident.get_by_text("Flows and timeline").click()
    expect(incident.locator(".flow-list")).to_contain_text("203.0.113.66:")
    page.set_viewport_size({"width": 320, "height": 800})
    page.emulate_media(color_scheme="dark")
    until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 320, 10)
    assert page.evaluate(
        "[...document.querySelectorAll('.scrolls')].every((each) => each.scrollWidth <= each.clientWidth)"
    )
    assert not page.locator("img").count() and all(each.startswith(address) for each in addresses)
    assert worker.stop().status == monitor.stop().status == 0
    expect(page.locator("#status")).to_have_text("Disconnected")


def test_a_worker_that_opts_in_accepts_what_the_command_line_marked_benign(apache, trained):
    flows = stream(traffic(3000), traffic(800, THEFT, 0.9), traffic(4000, seed=1), traffic(800, THEFT, 0.9, seed=2))
    workers = [apache.worker(trained, "--feedback"), apache.worker(trained, "--name", "deaf")]

    def thefts(name):
        prefix = {"bootstrap_servers": apache.cluster.bootstrap_servers, "prefix": apache.names.prefix}
        alerts = driftgate.alerts(**prefix, name=name, from_start=True, until_idle=0.3)
        return [each["driftgate"] for each in alerts if each["src_ip"] == THEFT.source]

    apache.send(messages(flows[:4000]))
    until(lambda: workers[0].metric("flows_consumed_total") == 4000)
    assert "no incidents" in apache.start("feedback", "ffffffff", "benign").wait().refusal()
    assert re.search(r"labelled 8\d\d flows", apache.run("feedback", thefts("")[0]["run_id"][:8], "Benign").err)
    for start in range(4000, len(flows), 1200):
        apache.send(messages(flows[start : start + 1200]))
        until(lambda start=start: workers[0].metric("flows_consumed_total") > start)
    apache.send([encode_mark(END)])
    until(lambda: all(each.metric("flows_scored_total") == len(flows) for each in workers))
    again = [
        any(each["flows"]["last"]["row"] > 7800 and each["windows"] >= 16 for each in thefts(name))
        for name in ("", "deaf")
    ]
    assert again == [False, True]


def status(address, data=None, **headers):
    try:
        return fetch(Request(address, data, {name.replace("_", "-"): value for name, value in headers.items()})).status
    except HTTPError as error:
        return error.code


def test_other_sites_can_neither_read_the_page_nor_send_feedback(embedded):
    address = embedded.start("monitor", "--port", 0).says(r"page is at (\S+)")[1]
    marking, as_json = (
        (f"{address}api/incidents/none/verdict", json.dumps({"verdict": "benign"}).encode()),
        "application/json",
    )
    assert address.startswith("http://127.0.0.1:") and status(address) == 200
    assert status(address, Host="rebound.example") == 403
    assert (
        status(*marking, Content_Type="text/plain")
        == status(*marking, Content_Type=as_json, Origin="http://other.example")
        == 403
    )
    assert status(*marking, Content_Type=as_json, Origin=address.rstrip("/")) == 404
    assert status(marking[0], b"{}", Content_Type=as_json) == 400


def test_flows_that_only_the_behaviour_rules_judge_show_as_live_and_then_as_idle(embedded, page):
    figures = {"flows": 4000, "silent_seconds": 2}
    check = {"area": "sensor", "subject": "sensor zeek", "status": "ok", "text": "", "figures": figures}
    page.route("**/api/health", lambda route: route.fulfill(json={"status": "ok", "checks": [check]}))
    page.goto(embedded.start("monitor", "--port", 0).says(r"page is at (\S+)")[1])
    expect(page.locator("#status")).to_have_text("Live")
    figures["silent_seconds"] = 60
    expect(page.locator("#status")).to_have_text("Idle: no new flows")


def test_another_address_needs_a_token_and_a_token_is_then_required(embedded, page):
    assert "needs --token" in embedded.start("monitor", "--listen", "0.0.0.0").wait().refusal()
    monitor = embedded.start("monitor", "--port", 0, environment={"DRIFTGATE_TOKEN": TOKEN})
    address = monitor.says(r"page is at (\S+/)")[1]
    assert [status(address + path) for path in ("", "api/state", "metrics", "?token=wrong")] == [401] * 4
    assert status(f"{address}api/state", Authorization=f"Bearer {TOKEN}") == 200
    page.goto(f"{address}?token={TOKEN}")
    expect(page.locator("#status")).to_have_text("Waiting for flows")
    other = embedded.start("monitor", "--port", 0, "--token", TOKEN[::-1]).says(r"page is at (\S+/)")[1]
    page.goto(f"{other}?token={TOKEN[::-1]}")
    page.goto(address)
    expect(page.locator("#status")).to_have_text("Waiting for flows")
    assert TOKEN not in page.url + monitor.stop().err
