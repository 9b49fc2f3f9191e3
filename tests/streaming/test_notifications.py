import math
import socket
from types import SimpleNamespace

import msgspec
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from benchmarks.service_faults import Mail
from detector import health
from detector.kafka.topics import ensure_topics
from driftgate.brokers.apache import free_port
from driftgate.delivery.receivers import receivers_of
from driftgate.delivery.retrying import NotTakenError, deliver
from tests.support import attacks
from tests.support.flows import stream, traffic
from tests.support.processes import until
from tests.support.receivers import Webhook


class Inbox(Message):
    subjects = ()

    def handle_message(self, message):
        self.subjects += (str(message["Subject"]),)


def test_each_receiver_hears_of_an_opening_and_an_escalation_once_though_one_is_dead_for_a_while(apache):
    [scan] = attacks.hunted(attacks.laid_over(stream(traffic(100)), attacks.port_scan("10.0.7.5"), after_s=0))[0]
    scan = msgspec.structs.replace(scan, sensors=["<!channel> @all [x](http://evil)\nBcc: a"])
    states = [{"severity": 3}, {}, {"flows": 900}, {"severity": 1}, {"severity": 1, "status": "closed"}]
    records = [msgspec.json.encode(msgspec.structs.replace(scan, **each)) for each in states]
    ensure_topics(apache.cluster, apache.names, ["incidents"])
    (mail := Controller(inbox := Inbox(), "127.0.0.1", free_port())).start()
    with Webhook() as live, Webhook() as dead, socket.socket(type=socket.SOCK_DGRAM) as syslog:
        syslog.bind(("127.0.0.1", 0))
        syslog.settimeout(60)
        dead.is_up = False
        urls = [live.url, dead.url, f"mailto://127.0.0.1:{mail.port}?from=ids@example.org&to=soc@example.org"]
        urls.append(f"rsyslog://127.0.0.1:{syslog.getsockname()[1]}")
        secrets = {"environment": {"DRIFTGATE_RECEIVER": " ".join(urls)}}
        first = apache.start("notify", **secrets)
        apache.send([b"junk", *records[:3]], topic=apache.names.own("incidents"))
        for number in (1, 3, 4):
            first.says(f"told receiver {number}")
        first.says("receiver 2 .* did not take")
        log = first.stop().err
        dead.is_up = True
        second = apache.start("notify", **secrets)
        apache.send(records[3:], topic=apache.names.own("incidents"))
        until(lambda: len(dead.messages) == len(live.messages) == len(inbox.subjects) == 2)
        log += second.stop().err
        assert b"500 failed attempts" in syslog.recv(4096)
    mail.stop()
    assert live.titles() == dead.titles() == [f"driftgate, {level}: {scan.title}" for level in ("medium", "now high")]
    body = live.messages[0]["message"].splitlines()
    assert body[2:] == [f"http://127.0.0.1:8470/?incident={scan.incident_id}"] and not set("<>@/") & set(body[1])
    assert "s3cr3t" not in log


@pytest.fixture
def mail():
    (server := Controller(inbox := Mail(), "127.0.0.1", free_port())).start()
    inbox.url = f"mailto://127.0.0.1:{server.port}?from=ids@example.org&to="
    inbox.unknown.add("gone@example.org")
    yield inbox
    server.stop()


def refusal_of(url):
    with pytest.raises(NotTakenError) as refused:
        receivers_of([url])[0].send("title", "body")
    return refused.value


@pytest.mark.parametrize("others", ["soc@example.org,gone@example.org", "soc@example.org&cc=gone@example.org"])
def test_a_mail_that_some_took_is_not_tried_again_and_the_bad_address_is_named(mail, others):
    refusal = refusal_of(mail.url + others)
    assert refusal.tries == 1 and "gone@example.org" in str(refusal) and "550" in str(refusal)
    assert [address for address, _ in mail.taken] == ["soc@example.org"]


def test_a_refusal_is_bounded_and_an_outage_is_not(mail):
    assert refusal_of(mail.url + "gone@example.org").tries == 3
    away = refusal_of(f"mailto://127.0.0.1:{free_port()}?from=ids@example.org&to=a@example.org,b@example.org")
    assert away.tries == math.inf and "Connection refused" in str(away)
    away = refusal_of(f"json://user:s3cr3t-word@127.0.0.1:{free_port()}/s3cr3t-path")
    assert away.tries == math.inf and "Connection refused" in str(away) and "s3cr3t" not in str(away)
    with Webhook() as hook:
        for status, tries in ((400, 3), (404, math.inf), (503, math.inf)):
            hook.status = status
            assert refusal_of(hook.url).tries == tries and str(status) in str(refusal_of(hook.url))


def test_a_plain_webhook_gets_its_query_and_apprise_its_own_keys():
    with Webhook() as hook:
        [receiver] = receivers_of([f"{hook.address}/hook?token=abc&Sig=a%2Fb%2Bc&format=json&+X-Key=k&verify=no"])
        receiver.send("title", "body")
    [(path, headers)] = hook.requests
    assert path == "/hook?token=abc&Sig=a%2Fb%2Bc&format=json" and headers["X-Key"] == "k"


def test_a_refused_message_is_given_up_and_one_that_waits_is_sent(monkeypatch):
    monkeypatch.setattr(health, "listeners", [(heard := []).append])
    waits = []
    stopping = SimpleNamespace(wait=waits.append)

    def failing(times, tries):
        failures = iter(range(times))

        def send():
            if next(failures, None) is not None:
                raise NotTakenError("why", tries)

        return send

    assert deliver("receiver 9", "this", failing(9, 3), stopping) is False and waits == [1, 2]
    assert heard[-1].status == "warning" and "refused this" in heard[-1].text
    assert deliver("receiver 9", "that", failing(100, math.inf), stopping) is True and max(waits) == 60
    assert [each.status for each in heard[-2:]] == ["fault", "ok"]
    assert deliver("receiver 9", "more", failing(9, math.inf), SimpleNamespace(wait=bool)) is None


def test_a_url_that_is_none_is_refused_without_being_shown(apache):
    done = apache.start("notify", "--receiver", "nonsense://s3cr3t").wait()
    assert "receiver 1 is no Apprise URL" in done.refusal() and "s3cr3t" not in done.err
