import socket

import msgspec
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from detector.kafka.topics import ensure_topics
from driftgate.brokers.apache import free_port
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


def test_a_url_that_is_none_is_refused_without_being_shown(apache):
    done = apache.start("notify", "--receiver", "nonsense://s3cr3t").wait()
    assert "receiver 1 is no Apprise URL" in done.refusal() and "s3cr3t" not in done.err
