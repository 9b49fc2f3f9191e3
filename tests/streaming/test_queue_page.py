"""An analyst's and a researcher's work on the page, in a real browser and on Apache Kafka."""

import csv
import json
import re
import tomllib

import msgspec
from playwright.sync_api import expect

from detector.kafka.topics import ensure_topics
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.suppression.rules import Rules
from detector.wire.labels import encode_labels
from driftgate.brokers.apache import free_port
from producers.generated import THEFT
from tests.support import attacks
from tests.support.flows import END, messages, read, stream, traffic
from tests.support.processes import fetch, until
from tests.support.tls_proxy import tls_proxy

HOST = "10.0.7.5"
TOKEN = "a-token-of-enough-length"


def publish(site, flows):
    """The flows and the alerts that they raise, as a worker with no model would."""
    ensure_topics(site.cluster, site.names, ["flows", "alerts"])
    site.send(messages(flows))
    return [msgspec.json.encode(each) for each in Detector(None, Settings(behaviour=True)).process([flows, END]).alerts]


def serve(site, *flags):
    monitor = site.start("monitor", *(flags or ("--port", 0)))
    return monitor, monitor.says(r"page is at (\S+/)")[1]


def opened(page, words):
    row = page.locator(".incident", has=page.locator("> summary", has_text=words))
    row.locator("> summary .tag").first.click()
    expect(row).to_contain_text("Seen by")
    return row


def test_an_analyst_finds_an_incident_shares_it_exports_it_and_outlasts_a_restart(apache, page):
    uploads = [attacks.upload(f"10.0.9.{number}", peer="192.0.2.77") for number in range(1, 31)]
    flows = attacks.laid_over(
        stream(traffic(500), step_us=60_000_000), attacks.beacon(HOST), attacks.port_scan(HOST), *uploads
    )
    flows.headers["uid"] = [f"=C{row:016}" for row in range(len(flows))]
    apache.send(publish(apache, flows), topic=apache.names.own("alerts"))
    monitor, address = serve(apache, "--port", port := free_port())
    page.goto(address)
    rows = page.locator(".incident")
    expect(rows).to_have_count(25)
    expect(rows.first).to_contain_text(re.compile(f"{HOST} made 500 failed attempts.*high.*scan.*beacon"))
    page.get_by_role("button", name="Next").click()
    expect(rows).to_have_count(6)
    page.get_by_label("Host or network").fill("10.0.9.0/29")
    page.keyboard.press("Enter")
    expect(page.locator("#incident-count")).to_contain_text("7 of 31")
    page.get_by_label("Host or network").fill("10.0.9.0/99")
    page.keyboard.press("Enter")
    expect(page.locator("#filter-fault")).to_contain_text("such as 10.0.0.0/24")
    for query, count in (("kind=beacon", 1), ("severity=1", 1), ("since=2024-01-01T13:00", 1), ("until=2023-12-31", 0)):
        page.goto(f"{address}?{query}&sensor=lab")
        expect(page.locator("#incident-count")).to_contain_text(f"{count} of 31")

    page.goto(f"{address}?sensor=lab")
    page.route("**/api/incidents/*", lambda route: route.abort(), times=1)
    row = opened(page, HOST)
    row.get_by_role("button", name="Mark as benign").click()
    expect(row.get_by_role("status")).to_contain_text("Labelled 800 flows benign")
    rules = row.locator("pre").inner_text()
    assert len(tomllib.loads(rules)["rule"]) == 2 and not any(
        HOST in each.hosts for each in attacks.hunted(flows, rules=Rules(rules))[0]
    )
    page.set_viewport_size({"width": 1280, "height": 900})
    row.get_by_text("Flows and timeline").click()
    expect(row.locator(".flow-list")).to_contain_text("=C")
    assert row.locator(".flow-list").evaluate("(list) => list.scrollWidth <= list.clientWidth")
    exported = {}
    for name in ("JSON", "Findings as CSV", "Flows as CSV"):
        with page.expect_download() as download:
            row.get_by_role("link", name=name).click()
        exported[name] = download.value.path().read_text().splitlines()
    assert json.loads(exported["JSON"][0])["incident"]["flows"] == 800 and len(exported["Findings as CSV"]) == 3
    assert [each["uid"][:3] for each in csv.DictReader(exported["Flows as CSV"])] == ["'=C"] * 800

    shared = page.url
    monitor.stop()
    expect(page.locator("#status")).to_have_text("Disconnected")
    serve(apache, "--port", port)
    page.goto(shared)
    expect(page.locator(".incident[open]")).to_contain_text(re.compile("marked benign.*Seen by", re.DOTALL))
    expect(page.locator("#sensor")).to_have_value("lab")
    page.get_by_label("Not yet marked").check()
    expect(page.locator("#incident-count")).to_contain_text("30 of 31")


def test_opposite_marks_that_merge_ask_for_another_look_behind_a_tls_proxy(apache, page):
    early, late, between = attacks.port_scan(HOST), attacks.upload(HOST), attacks.beacon(HOST)
    late.headers["time_us"] += 4 * 3600 * 10**6
    alerts = publish(apache, attacks.laid_over(stream(traffic(500), step_us=60_000_000), early, late, between))
    apache.send([each for each in alerts if b'"kind":"beacon"' not in each], topic=apache.names.own("alerts"))
    _, address = serve(apache, "--port", 0, "--token", TOKEN)
    with tls_proxy(address) as proxied:
        page.goto(f"{proxied}?token={TOKEN}")
        scan = opened(page, "failed attempts")
        scan.get_by_role("button", name="Mark as attack").click()
        expect(scan).to_contain_text("marked attack")
        scan_id = re.search(r"id (\w{8})", scan.inner_text())[1]
        scan.locator("> summary .tag").first.click()
        opened(page, "sent 5.0 GB")
        upload = page.locator(".incident[open]")
        (button := upload.get_by_role("button", name="Mark as benign")).click()
        expect(upload.get_by_role("status")).to_contain_text("Labelled 5 flows benign")
        expect(upload).to_contain_text("marked benign")

        apache.send(alerts, topic=apache.names.own("alerts"))
        expect(upload).to_contain_text(re.compile(f"conflicting marks.*has merged into incident {scan_id}", re.DOTALL))
        expect(button).to_be_focused()
        expect(upload.get_by_role("status")).to_have_text("")
        upload.get_by_role("link", name=f"incident {scan_id}").click()
        expect(page.locator(".incident")).to_have_count(1)
        page.get_by_role("button", name="Clear the mark").click()
        expect(page.locator(".incident > summary")).not_to_contain_text("mark")


def test_a_feedback_worker_learns_a_mark_and_unlearns_it_when_it_is_changed(apache, page, trained):
    parts = [each for seed in range(3) for each in (traffic(4000, seed=seed), traffic(800, THEFT, 0.9, seed=seed))]
    flows = stream(*parts, traffic(200))
    worker = apache.worker(trained, "--feedback")

    def alerts_on_next_theft(start):
        for first in range(start, start + 4800, 1200):
            apache.send(messages(flows[first : first + 1200]))
            until(lambda first=first: worker.metric("flows_consumed_total") == first + 1200)
        return any(
            each["driftgate"]["windows"] >= 16 and each["driftgate"]["flows"]["last"]["row"] > start + 4000
            for each in apache.read("alerts")
        )

    assert alerts_on_next_theft(0)
    page.goto(serve(apache)[1])
    row = opened(page, f"from {THEFT.source}")
    found = []
    for start, verdict in ((4800, "benign"), (9600, "attack")):
        row.get_by_role("button", name=f"Mark as {verdict}").click()
        expect(row).to_contain_text(f"marked {verdict}")
        found.append(alerts_on_next_theft(start))
    assert found == [False, True]


def test_a_change_in_mid_stream_is_charted_beside_its_true_onset_and_the_charts_zoom_together(
    apache, page, week, trained
):
    apache.run("replay", week, "--days", "thu,fri", "--sensor", "lab", "--drift", "one-direction", "--speed", "max")
    apache.run("detect", "--models", trained, "--twin", "--shadow", 2, "--until-idle", 0.5)
    page.goto(serve(apache, "--port", 0, "--models", trained)[1])
    expect(page.locator("#distance")).to_contain_text(re.compile("true onset.*change seen", re.DOTALL))
    expect(page.locator("#drift")).to_contain_text(
        re.compile("a change across most services was seen.*from the server")
    )
    expect(page.locator("#verdict")).to_contain_text("Yes, so far")
    expect(page.locator("#models")).to_contain_text(re.compile("shadow.*Version 1.*serving", re.DOTALL))

    box = page.locator("#scores").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100, steps=5)
    page.mouse.up()
    until(lambda: "zoom=" in page.url, 10)
    ranges = page.evaluate(
        "['scores', 'distance', 'quality'].map((id) => document.getElementById(id).layout.xaxis.range)"
    )
    assert ranges[0] == ranges[1] == ranges[2] and ranges[0][1] - ranges[0][0] < 400
    expect(page.locator("#zooming")).to_contain_text("Drag across a chart to zoom")
    page.get_by_role("button", name="Zoom out").click()
    until(lambda: "zoom=" not in page.url, 10)
    expect(page.locator("#quality .xtick")).not_to_have_count(0)

    page.set_viewport_size({"width": 360, "height": 640})
    expect(page.locator("#figures").get_by_text(re.compile(r"\d labelled windows"))).to_be_visible()
    page.goto(page.url.partition("?")[0] + "?sensor=gamma")
    expect(page.locator("#no-incidents")).to_contain_text("Nothing has come from the sensor gamma")
    expect(page.locator("#tiles")).to_contain_text(re.compile("0 in allTraffic-.*messages\\d+0 flows scored"))
    expect(page.locator("#figures")).to_be_empty()


def test_a_late_twin_is_compared_on_its_own_windows_and_bad_records_break_nothing(apache, page, week, trained):
    labelled = read(week, "mon")
    ensure_topics(apache.cluster, apache.names, ["flows", "labels"])
    apache.send([encode_labels(labelled.label_batch())], topic=apache.names.shared("labels"))
    for part, flags in ((labelled.flows[:2000], ()), (labelled.flows[2000:], ("--twin",))):
        apache.send(messages(part))
        apache.run("detect", "--models", trained, "--until-idle", 0.5, *flags)
    event = apache.read("drift")[-1] | {"ranking_inverted": True, "labelled_auc": None}
    apache.send(
        [json.dumps(event), json.dumps(event | {"timestamp": "9999-12-31T23:59:59-0100"})],
        topic=apache.names.own("drift"),
    )
    _, address = serve(apache)
    page.goto(address)
    expect(page.locator("#verdict")).to_contain_text(
        re.compile("No attack window has come.*compared on its 250 windows")
    )
    expect(page.locator("#tiles")).to_contain_text("no attack windows yet")
    expect(page.locator("#drift")).to_contain_text("ranks labelled attacks below")
    state = json.load(fetch(f"{address}api/state"))
    page.route("**/api/state*", lambda route: route.fulfill(json=state | {"catching_up": True}))
    expect(page.locator("#status")).to_have_text("Catching up")
    expect(page.locator("#figures")).to_be_empty()
