import msgspec

from detector.incidents.changes import Changes
from detector.kafka.topics import ensure_topics
from detector.pipeline.detector import Detector
from detector.settings import Settings
from tests.support.flows import END, plain, read
from tests.support.processes import until


def latest(site):
    by_id = {each["incident_id"]: each for each in site.read("incidents")}
    return {name: each for name, each in by_id.items() if each["status"] != "merged"}


def test_a_kill_repeated_alerts_and_aborted_ones_change_no_final_incident(apache, week, scorer):
    output, changes = Detector(scorer, Settings(key="src")).process([read(week, "thu,fri").flows, END]), Changes()
    alerts, topic = [msgspec.json.encode(each) for each in output.alerts], apache.names.own("alerts")
    for kind, value in [*(("alerts", each) for each in alerts), ("drift", msgspec.json.encode(output.events[-1]))]:
        changes.take(kind, value, 0)
    expected = {each["incident_id"]: each for each in plain(changes.due(0))}
    ensure_topics(apache.cluster, apache.names, ["alerts", "drift", "incidents"])

    def send(values):
        for partition in range(3):
            apache.send(values[partition::3], topic=topic, partition=partition)

    app = apache.start("incidents")
    app.says("grouping")
    send(alerts[:15])
    until(lambda: latest(apache))
    send(alerts[15:30])
    app.stop(9)
    app = apache.start("incidents")
    app.says("grouping")
    aborting = apache.cluster.producer(transactional_id=apache.names.prefix)
    aborting.init_transactions()
    aborting.begin_transaction()
    aborting.produce(topic, alerts[0].replace(output.alerts[0].driftgate.run_id.encode(), b"aborted"), partition=0)
    aborting.flush()
    aborting.abort_transaction()
    send(alerts[10:])
    apache.send([msgspec.json.encode(output.events[-1])], topic=apache.names.own("drift"))
    until(lambda: latest(apache) == expected, 30)
    assert len(alerts) > 40 and len(expected) >= 4 and app.stop().status == 0
    assert {each["status"] for each in apache.read("incidents")} >= {"open", "closed"}
