"""The history, and the page's use of it, on Apache Kafka."""

import resource
import time
from contextlib import closing

import numpy as np
import pyarrow.dataset as ds
from playwright.sync_api import expect

from detector.flows.batch import DAY_US, FlowBatch
from detector.kafka.topics import ensure_topics, reset
from detector.wire.flows import encode_mark
from detector.wire.labels import encode_labels
from detector.wire.names import encode_names
from driftgate.brokers.apache import free_port
from driftgate.history.query import Query
from driftgate.history.reading import History
from driftgate.retraining.recent_flows import recents_of_topics
from driftgate.triage.incident_flows import Topics
from driftgate.triage.monitor import Monitor
from driftgate.triage.sources import Scan
from tests.streaming.test_queue_page import HOST, TOKEN, publish, serve
from tests.support import attacks
from tests.support.desks import ask, expire, laid, lookups
from tests.support.flows import END, messages, read, stream, traffic
from tests.support.processes import until
from tests.support.tls_proxy import tls_proxy


def recorded_rows(folder):
    return sum(each.rows for each in History(folder).catalog.segments if each.kind == "flows")


def whole(source):
    found = list(source.search(Query()))
    flows = FlowBatch.join([each.flows for each in found])
    order = np.argsort(flows.headers["row"])
    return flows.headers[order].tolist(), np.concatenate([each.names for each in found])[order].tolist()


def catch_up(monitor):
    while not monitor.has_caught_up:
        monitor.poll(0.1)


def worker_of(site, *flags):
    ensure_topics(site.cluster, site.names, ["flows", "alerts"])
    worker = site.start("detect", "--behaviour", "--metrics-port", 0, *flags)
    worker.says("reading ")
    return worker


def test_the_history_equals_the_topic_after_its_writer_is_killed(apache, tmp_path):
    """The lookup comes before the first kill, and still names the flows after the last."""
    flows = attacks.laid_over(stream(traffic(9000), step_us=10_000_000), attacks.beacon(HOST, count=1200))
    folder = tmp_path / "history"
    sent = [*encode_names(lookups(HOST, {"c2.example.org": "203.0.113.9"})), *messages(flows, 20)]
    for part, pause_s in zip(np.array_split(np.array(sent, object), 4), (0, 0.02, 0.05, 0.1), strict=True):
        before = recorded_rows(folder)
        recorder = apache.start("history", "--history", folder)
        apache.send(part[:60])
        until(lambda before=before: recorded_rows(folder) > before)
        files = set(folder.rglob("*.parquet"))
        apache.send(part[60:])
        while pause_s and files >= set(folder.rglob("*.parquet")):  # until it is in the middle of a commit
            time.sleep(0.002)
        time.sleep(pause_s / 10)
        recorder.stop(9)
    apache.send([encode_mark(END)])
    apache.run("history", "--history", folder, "--until-idle", 0.5)
    headers, names = whole(History(folder))
    assert (headers, names) == whole(Scan.of_topic(Topics(apache.cluster, apache.names)))
    assert len(headers) == len(flows) and names.count("c2.example.org") == 1200
    assert [ds.dataset(folder / each).count_rows() for each in ("flows", "names")] == [len(flows), 1]


def test_while_its_writes_fail_detection_and_the_page_go_on_and_then_it_catches_up(apache, tmp_path):
    flows = attacks.laid_over(stream(traffic(3000), step_us=5_000_000), attacks.port_scan(HOST))
    folder = tmp_path / "history"
    recorder = apache.start("history", "--history", folder)
    recorder.says("recording")
    resource.prlimit(recorder.popen.pid, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
    worker_of(apache)
    _, address = serve(apache, "--port", 0, "--history", folder)
    apache.send([*messages(flows), encode_mark(END)])
    recorder.says("the history cannot be written, and waits")
    scan = until(lambda: ask(f"{address}api/incidents?kind=scan")["incidents"])[0]["incident"]["incident_id"]
    until(lambda: ask(f"{address}api/incidents/{scan}/flows")["found"] == 500)
    assert not recorded_rows(folder)
    resource.prlimit(recorder.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    until(lambda: recorded_rows(folder) == len(flows))
    done = recorder.stop()
    assert done.status == 0 and done.err.count("cannot be written") == 1


def test_it_tells_of_messages_that_retention_took_and_starts_again_on_a_new_topic(apache, tmp_path, cli):
    flows = stream(traffic(400))
    record = ("history", *apache.flags, "--history", folder := tmp_path / "history", "--until-idle", 0.2)
    apache.send(messages(flows[:100], 50))
    assert cli(*record).status == 0
    apache.send(messages(flows[100:200], 50))
    apache.expire("flows")
    apache.send(messages(flows[200:300], 50))
    assert "dropped 2 messages before the history had recorded them" in cli(*record).err
    reset(apache.cluster, apache.names.prefix, [])
    apache.send(messages(flows[300:], 50))
    assert "dropped" not in cli(*record).err
    found = cli("flows", *apache.flags, "--history", folder, "--host", "0.0.0.0/0", "--json").records()
    assert [each["row"] for each in found] == [*range(100), *range(200, 400)]
    assert "is the history of" in cli("flows", "--history", folder, "--host", HOST).refusal()


def test_verdicts_and_retraining_need_no_flows_topic_and_a_verdict_outlasts_the_flows(apache, tmp_path, cli):
    flows = attacks.laid_over(stream(traffic(500), step_us=60_000_000), attacks.port_scan(HOST))
    apache.send(publish(apache, flows), topic=apache.names.own("alerts"))
    history = ("--history", folder := tmp_path / "history")
    assert cli("history", *apache.flags, *history, "--until-idle", 1).status == 0
    apache.expire("flows")
    [incident] = cli("host", "10.0.1.8", *apache.flags, *history, "--json").records()[0]["incidents"]
    name = incident["incident_id"]
    assert len(cli("flows", name, *apache.flags, *history, "--json").records()) == 500
    assert "labelled 500 flows" in cli("feedback", name, "attack", *apache.flags, *history).err
    [recent] = recents_of_topics(Topics(apache.cluster, apache.names, history=folder), None)
    assert len(recent.labelled) == 1000 and recent.is_suspect.sum() == (recent.labelled.labels.codes > 0).sum() == 500

    expire(folder)
    assert "have expired from the history" in cli("flows", name, *apache.flags, *history).err
    assert "is kept" in cli("feedback", name, "benign", "--note", "ours", *apache.flags, *history).err
    with closing(Monitor(apache.cluster, apache.names.prefix)) as monitor:
        catch_up(monitor)
        standing = monitor.marks.standing(monitor.register.grouping.group_of(name))
    assert (standing.verdict, standing.note) == ("benign", "ours")


def test_a_scanner_that_was_marked_benign_stays_quiet_the_next_day_and_a_restart_forgets_nothing(
    apache, page, tmp_path
):
    """All behind a TLS proxy. The second monitor has only its saved state, since the topics have expired."""

    def scan_on(day, scanner=HOST):
        flows = laid(attacks.port_scan(scanner))
        flows.headers["time_us"] += day * DAY_US
        flows.headers["row"] += 1000 * day
        apache.send([*messages(flows), encode_mark(END)])

    (rules := tmp_path / "rules.toml").touch()
    worker = worker_of(apache, "--suppress", rules)
    apache.start("history", "--history", folder := tmp_path / "history").says("recording")
    flags = ("--port", free_port(), "--token", TOKEN, "--history", folder, "--suppress", rules)
    monitor, address = serve(apache, *flags)
    scan_on(0)
    with tls_proxy(address) as proxied:
        assert [page.goto(proxied + path).status for path in ("", "api/rules", f"api/host?of={HOST}")] == [401] * 3
        page.goto(f"{proxied}?token={TOKEN}")
        page.locator(".incident > summary").click()
        assert [(each["secure"], each["httpOnly"]) for each in page.context.cookies()] == [(True, True)]
        page.get_by_label("Note").fill("our scanner")
        page.get_by_role("button", name="Mark as benign").click()
        page.get_by_role("button", name="Apply the rule").click()
        worker.says("loaded 1 suppression rules")
        scan_on(1)
        scan_on(2, "10.0.7.66")
        expect(page.locator(".incident").last).to_contain_text("10.0.7.66")
        expect(page.locator(".incident")).to_have_count(2)

        assert monitor.stop().status == 0
        apache.expire("alerts", "labels")
        serve(apache, *flags)
        page.reload()
        expect(page.locator(".incident")).to_have_count(2)
        expect(page.locator(".incident[open] .note")).to_have_text("Noted: our scanner")
        page.get_by_role("link", name="See or undo it").click()
        expect(page.locator(".rule")).to_contain_text("It has hidden 500 flows")
        page.get_by_role("button", name="Undo").click()
        worker.says("loaded 0 suppression rules")
        scan_on(3)
        page.get_by_role("link", name="Incidents").click()
        expect(page.locator(".incident")).to_have_count(3)


def test_the_monitor_is_catching_up_until_it_has_taken_in_all_and_what_came_meanwhile(apache, week, monkeypatch):
    labels = encode_labels(read(week, "mon")[:5].label_batch())
    ensure_topics(apache.cluster, apache.names, ["labels"])
    apache.send([labels] * 3, topic=apache.names.shared("labels"))
    said = []
    with closing(Monitor(apache.cluster, apache.names.prefix)) as monitor:
        apache.send([labels] * 1500, topic=apache.names.shared("labels"))
        later = time.time() + 60
        monkeypatch.setattr(time, "time", lambda: later)
        monkeypatch.setattr(monitor, "_take", lambda _: said.append(monitor.has_caught_up))
        catch_up(monitor)
    assert said == [False] * 1503
