"""The page in a real browser, without Kafka."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.support import attacks
from tests.support.desks import alerts_on, laid, lookups
from tests.support.processes import until

HOST = "10.0.7.5"
PEER = "203.0.113.9"
PHONE = {"width": 360, "height": 640}


def test_links_lead_from_an_incident_to_its_peer_its_name_and_the_peers_other_client_and_back(serve, page):
    other = attacks.connections([5], "10.0.7.6", PEER, 443)
    served = serve(lookups(HOST, {"c2.example.org": PEER}), laid(attacks.beacon(HOST), other))
    page.goto(served.address)
    page.locator(".incident > summary").click()
    expect(page.locator(".flows .timeline")).to_contain_text(re.compile("Flows in each 5 minutes.*10:00.*2024-01-01"))
    page.locator(".alert > summary").click()
    expect(page.locator(".evidence")).to_contain_text("time between calls: 60 s")
    page.locator(".flow-list").get_by_role("link", name="c2.example.org").first.click()
    page.locator("#host-aliases").get_by_role("link", name=PEER).click()
    expect(page.locator("#host-incidents")).to_contain_text(f"{HOST} connected to")
    page.locator("#host-peers").get_by_role("link", name="10.0.7.6").click()
    expect(page.locator("#host-incidents")).to_have_text("It has a part in no incident.")
    page.locator("#host-peers").get_by_role("button", name="1", exact=True).click()
    expect(page.locator("#host-flows tbody tr")).to_have_count(1)
    page.set_viewport_size(PHONE)
    until(lambda: page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], 10)
    for _ in range(3):
        page.go_back()
    expect(page.locator(".incident[open]")).to_contain_text("Seen by")
    for typed, words in (("10.0.7.ll5", "It cannot be shown"), ("<img src=x onerror=alert(1)>", "No flow or lookup")):
        page.get_by_label("Look up").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator("#host-status")).to_contain_text(words)


def test_one_action_applies_the_rule_which_is_then_listed_and_undone(serve, page, tmp_path):
    served = serve(laid(attacks.port_scan(HOST)), rules=(rules := tmp_path / "rules.toml"))
    page.goto(f"{served.address}?incident={served.ids()[0]}")
    page.get_by_label("Note").fill("<b>our scanner</b>")
    page.get_by_role("button", name="Mark as benign").click()
    page.get_by_label("Expires after").select_option("never")
    page.get_by_role("button", name="Apply the rule").click()
    expect(page.get_by_role("link", name="See or undo it")).to_be_visible()
    page.reload()
    expect(page.locator(".note")).to_have_text("Noted: <b>our scanner</b>")
    page.get_by_role("link", name="See or undo it").click()
    expect(page.locator(".rule")).to_contain_text(re.compile(f"<b>our scanner</b> no expiry.*{HOST}.*500 flows"))
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#rules-status")).to_contain_text("is undone")
    assert rules.read_text() == ""


def test_an_open_finding_keeps_its_place_and_focus_and_its_flows_follow_the_headline(serve, page):
    flows = laid(attacks.beacon(HOST), attacks.connections(np.arange(900) * 20, HOST, "198.51.100.9", 443))
    alerts = alerts_on(flows)
    early = [each for each in alerts if each.dest_ip == PEER or not each.driftgate.update]
    served = serve(flows, alerts=early)
    page.goto(f"{served.address}?incident={served.ids()[0]}")
    findings = page.locator(".alert > summary")
    expect(findings.last).to_contain_text("198.51.100.9")
    findings.last.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".flows")).to_contain_text("100 are listed")
    expect(page.locator(".flows")).not_to_contain_text("1,200 flows")
    for alert in alerts:
        served.register.add_alert(alert, 0)
    expect(page.locator(".incident > summary")).to_contain_text(re.compile("198.51.100.9.*1,200 flows"))
    expect(findings.last).to_contain_text("900 times")
    expect(findings.last).to_be_focused()
    expect(page.locator(".alert[open]")).to_have_count(1)
    expect(page.locator(".flows")).to_contain_text("1,200 flows")


def test_a_verdict_without_an_answer_is_not_called_lost_and_a_second_press_is_sent_after_the_first(serve, page):
    served = serve(laid(attacks.port_scan(HOST)))
    incident = served.ids()[0]
    held = []
    page.route("**/verdict", lambda route: held.append(route), times=2)
    page.goto(f"{served.address}?incident={incident}")
    outcome = page.locator(".incident").get_by_role("status")
    page.get_by_role("button", name="Mark as benign").click()
    until(lambda: outcome.inner_text() and held)
    held.pop().abort("timedout")
    expect(outcome).to_contain_text(re.compile("Not confirmed.*may still be saved"))
    served.post(f"incidents/{incident}/verdict", verdict="benign")
    expect(outcome).to_have_text("It was saved after all.")

    page.get_by_role("button", name="Clear the mark").click()
    page.get_by_role("button", name="Mark as attack").click()
    until(lambda: outcome.inner_text() and held)
    held.pop().continue_()
    expect(outcome).to_contain_text("Marked")
    expect(page.locator(".incident > summary")).to_contain_text("marked attack")


def test_a_short_link_opens_its_incident_once_and_in_sight_on_a_phone(serve, page):
    served = serve(laid(*(attacks.upload(f"10.0.9.{number}") for number in range(1, 9))))
    page.set_viewport_size(PHONE | {"height": 400})
    page.goto(f"{served.address}?incident={served.ids()[-1][:8]}")
    expect(page.locator(".incident[open] > summary")).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".incident[open]")).to_contain_text(served.ids()[-1])
    expect(page.locator(".incident")).to_have_count(8)
    expect(page.locator(".incident[open]")).not_to_contain_text("merged")
