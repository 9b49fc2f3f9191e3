"""Password guessing, beside benign near misses. All traffic is generated."""

import numpy as np
import pytest

from detector.flows.batch import UDP
from detector.flows.outcomes import Outcome
from detector.pipeline.detector import Detector
from detector.settings import Settings
from tests.support.attacks import connections, hunted
from tests.support.flows import in_pieces
from tests.support.rules import DAY, HOST, HOUR, PEER, SERVER, alerts, every, found, hosts, log_of, sampled, severity

SCATTERED = np.random.default_rng(0).lognormal(7.5, 0.8, 1000).round()


def logins(count=150, gap_s=5, client=PEER, port=22, **more):
    return connections(every(gap_s, count), client, SERVER, port, **{"sent": 1500, "received": 2200} | more)


def session(after_s, client=PEER, sent=300_000, duration_s=60, port=22):
    return connections([after_s], client, SERVER, port, sent=sent, duration_s=duration_s)


CASES = {
    "19 attempts": ([logins(19)], None),
    "20 attempts": ([logins(20)], "low"),
    "100 attempts": ([logins(100)], "medium"),
    "spread over many outsiders": ([logins(client=hosts(150, "198.18"))], "medium"),
    "many of our own hosts, once each": ([logins(client=hosts(150))], None),
    "a monitor every five minutes": ([logins(gap_s=300)], None),
    "no login service": ([logins(port=443)], None),
    "not TCP": ([logins(protocol=UDP)], None),
    "unanswered": ([logins(outcome=Outcome.UNANSWERED)], None),
    "nothing sent": ([logins(sent=0)], None),
    "large transfers": ([logins(received=50_000)], None),
    "long sessions": ([logins(duration_s=200)], None),
    "a clock too coarse to tell": ([sampled(logins(duration_s=600), 0, has_rough_times=1)], "medium"),
    "requests of all sizes": ([logins(sent=np.tile([100, 400, 1600, 6400, 15_000], 30))], None),
    "one of ours, fast": ([logins(client=HOST)], "medium"),
    "one of ours, each minute": ([logins(1000, 60, HOST)], "low"),
    "one of ours, on a timer of 12 s": ([logins(300, 12, HOST)], "low"),
    "one of ours, about as slowly": ([connections(np.cumsum(np.tile([7, 15], 150)), HOST, SERVER, 22)], "medium"),
    "a database's steady client": ([logins(1000, 3, HOST, 5432)], "low"),
    "a mail server's users": ([logins(600, 3, hosts(60, "198.18") * 10, 993, received=SCATTERED[:600])], None),
    "a mail server's guessers": ([logins(600, 3, hosts(60, "198.18") * 10, 993)], "medium"),
    "an outsider, each minute": ([logins(200, 60)], "medium"),
    "one of ours, with replies that differ": ([logins(client=HOST, received=SCATTERED[:150])], "medium"),
    "a mail client": ([logins(250, port=993)], None),
    "a database, refusing alike": ([logins(400, 1, HOST, 3306)], "medium"),
    "a database, with results": ([logins(1000, 1, HOST, 3306, received=SCATTERED)], None),
    "a success": ([logins(), session(800)], "high"),
    "a success amid the guesses": ([logins(30), session(90, duration_s=1)], "high"),
    "a long and quiet success": ([logins(), session(750, sent=15_000, duration_s=900)], "high"),
    "a stalled attempt": ([logins(), session(750, sent=1500, duration_s=900)], "medium"),
    "a short session of that size": ([logins(), session(750, sent=25_000)], "medium"),
    "a success that is logged hours later": ([logins(), session(750, duration_s=5 * HOUR)], "high"),
    "the same host on the next day": ([logins(), session(DAY)], "medium"),
    "another's session": ([logins(), session(800, "192.0.2.7")], "medium"),
    "another's, hours later": (
        [logins(), logins(2, client="192.0.2.7"), session(750, "192.0.2.7", duration_s=5 * HOUR)],
        "medium",
    ),
    "a poller's clone": ([logins(300, 60, HOST), session(3 * HOUR, HOST)], "low"),
    "a poller's long session": ([logins(150, 60, HOST), session(9000, HOST, duration_s=5 * HOUR)], "low"),
    "a late success by one of ours": ([logins(client=HOST), session(750, HOST, duration_s=5 * HOUR)], "high"),
}


@pytest.mark.parametrize("name", CASES)
def test_severity_follows_the_evidence(name):
    parts, expected = CASES[name]
    assert severity("guessing", *parts) == expected


def test_only_a_likely_success_is_called_one():
    assert "may be a success" in found("guessing", logins(), session(800))[0].driftgate.title
    assert "success" not in found("guessing", logins(300, 60, HOST), session(3 * HOUR, HOST))[0].driftgate.title


def test_a_late_success_joins_the_guessing_incident_also_after_a_restart():
    flows = log_of(logins(), connections(every(600, 60), HOST, PEER, 443), session(750, duration_s=5 * HOUR))
    [incident] = [each for each in hunted(flows)[0] if "guessing" in each.kinds]
    assert (incident.severity, incident.runs) == (1, 2) and "a session of 5 h that followed" in incident.title
    restarted = in_pieces(None, Settings(behaviour=True), flows, {175: True}).alerts
    assert 1 in [each.alert.severity for each in restarted]


def test_a_success_is_told_within_ten_minutes_on_a_quiet_sensor():
    told = alerts(logins(30), session(200), connections(every(100, 10, 300), HOST, PEER, 443), ends=False)
    assert told[-1].alert.severity == 1


def test_guessers_are_remembered_for_a_week_and_in_bounded_room(monkeypatch, caplog):
    def remembered(*parts):
        detector = Detector(None, Settings(behaviour=True))
        detector.process([log_of(*parts)])
        return len(detector.save().of_sensor("lab")._encoded["behaviour.guessing"])

    def later(days):
        return connections(every(1800, 9, days * DAY), HOST, PEER, 443)

    crowd = logins(500, client=hosts(100, "198.18") * 5)
    assert remembered(crowd, later(8)) + 2000 < remembered(crowd, later(1))
    monkeypatch.setattr("detector.analysers.behaviour.rules.guessing._MOST_GUESSERS", 10)
    assert remembered(crowd, later(1)) < 3000 and "former guessers were forgotten" in caplog.text
