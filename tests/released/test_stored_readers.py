"""Today's processes start from the state files and topics that the second release left."""

import hashlib
import json

from confluent_kafka import TopicCollection

from detector.kafka.topics import ensure_topics
from detector.state.packing import pack
from detector.state.sections import Section
from detector.worker.bookmark import Bookmark
from detector.worker.state_store import StateStore
from tests.released.stored import STORED, stored_json, stored_state, stored_topic
from tests.support.processes import until
from tests.support.receivers import Webhook
from tests.support.superset import differences


def refill(site, *kinds):
    """With one partition each, so that every message has its old offset."""
    ensure_topics(site.cluster, site.names, kinds, 1)
    for kind in kinds:
        for each in stored_topic(kind):
            headers = [tuple(header) for header in each["headers"] or ()]
            site.send([each["value"]], each["key"], site.names.own(kind), headers=headers, partition=0)


def place_state(site, name, section, kinds):
    """The release's file, under the name that it gave it. Only the topics' names and ids are this broker's."""
    stored = stored_state(name)
    topics = [site.names.own(kind) for kind in kinds]
    described = site.cluster.admin.describe_topics(TopicCollection(topics))
    stored["topic_ids"] = {topic: str(each.result().topic_id) for topic, each in described.items()}
    stored["positions"] = [(topic.replace("stored", site.names.prefix), *at) for topic, *at in stored["positions"]]
    digest = hashlib.sha256(" ".join([site.cluster.id, *topics]).encode()).hexdigest()[:16]
    (site.folder / f"{section}-{digest}.state").write_bytes(pack(Section(section).encode(stored), b"DGRS", 1))


def test_the_monitor_has_its_figures_from_the_saved_state_alone(apache):
    kinds = ("scores", "drift", "labels", "alerts")
    refill(apache, *kinds)
    apache.expire(*kinds)
    place_state(apache, "monitor", "monitor", kinds)
    done = apache.run("monitor", "--json", "--until-idle", 0.5, "--port", 0, "--state-dir", apache.folder)
    assert not differences(stored_json("saved/monitor"), json.loads(done.out))


def test_the_notifier_does_not_tell_again_what_the_release_told(apache):
    refill(apache, "incidents")
    incident = json.loads(stored_topic("incidents")[0]["value"]) | {"incident_id": "new", "title": "something new"}
    again = [each["value"] for each in stored_topic("incidents")]
    apache.send([*again, json.dumps(incident).encode()], topic=apache.names.own("incidents"))
    with Webhook() as hook:
        place_state(apache, "notified", f"notified-{hashlib.sha256(hook.url.encode()).hexdigest()[:16]}", ["incidents"])
        apache.start("notify", "--receiver", hook.url, "--state-dir", apache.folder)
        assert until(hook.titles) == ["driftgate, medium: something new"]


def test_a_workers_bookmark_leads_to_its_whole_snapshot(apache):
    refill(apache, "state")
    snapshot, _ = StateStore(apache.cluster, apache.names).read(
        0, Bookmark.parse((STORED / "topics/bookmark.json").read_text())
    )
    keys = {each["key"].decode() for each in stored_topic("state")}
    assert {f"0/{name}/0" for name in snapshot.sections} == keys - {"0/0"}
