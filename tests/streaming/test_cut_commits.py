"""What a stopping broker does to a commit only now and then, made certain."""

import time

import pytest

from detector.settings import Settings
from detector.wire.flows import encode_mark
from driftgate.offline import load_detector
from tests.support.flows import END, messages, pieces, plain, read
from tests.support.processes import Site, until
from tests.support.relay import END_TXN, TXN_OFFSET_COMMIT, Relay


@pytest.fixture
def parts(week):
    return pieces(read(week, "thu").flows, [100, 1000, 1950])


@pytest.fixture
def relay(apache):
    with Relay(apache.cluster.bootstrap_servers) as relay:
        yield relay


@pytest.fixture
def worker(apache, relay, parts, trained):
    """Behind the relay, with the first part committed."""
    with Site(relay.address, apache.names.prefix, apache.folder) as site:
        worker = site.worker(trained, "-Xtopic.metadata.refresh.interval.ms=200")
        apache.send(messages(parts[0]))
        until(lambda: worker.metric("flows_consumed_total") == len(parts[0]))
        yield worker


def assert_no_alert_changes(apache, worker, parts, trained):
    apache.send([*messages(parts[3]), encode_mark(END)])
    expected = plain(load_detector(trained, Settings(), "auto").process([*parts, END]).alerts)
    until(lambda: apache.flows_scored() >= 3000 and worker.metric("lag_messages") == 0)
    assert apache.read("alerts") == expected != []
    assert apache.flows_scored() == 3000 and worker.metric("aborted_commits_total") >= 1


def test_a_worker_whose_clients_forget_every_broker_carries_on(apache, relay, worker, parts, trained):
    relay.unanswered = TXN_OFFSET_COMMIT
    apache.send(messages(parts[1]))
    until(lambda: relay.withheld)
    apache.send(messages(parts[2]))
    time.sleep(1)  # fetched and left unread, these keep the consumer from bootstrapping again
    relay.unanswered, relay.lists_no_broker = None, True
    until(lambda: relay.emptied >= 2)  # the consumer and the producer
    relay.lists_no_broker = False
    assert_no_alert_changes(apache, worker, parts, trained)


def test_a_commit_that_went_through_unanswered_is_not_repeated(apache, relay, worker, parts, trained):
    relay.unanswered = END_TXN
    apache.send(messages(parts[1]))
    worker.says("a commit failed")
    relay.unanswered = None
    assert apache.flows_scored() > len(parts[0])
    apache.send(messages(parts[2]))
    assert_no_alert_changes(apache, worker, parts, trained)
