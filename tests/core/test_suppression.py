from collections import Counter

import numpy as np
import pytest

from detector.errors import InputError
from detector.flows.addresses import addresses_of
from detector.flows.batch import FlowBatch
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.suppression.rules import Rules
from producers.generated import SCAN
from tests.support.flows import END, sent_by, stream, traffic

FLOWS = [
    ("10.0.0.5", "10.9.0.1", 873, "2024-07-01T00:30"),
    ("10.0.1.5", "10.0.0.5", 22, "2024-07-01T21:30"),
    ("2001:db8::1", "", 8050, "2024-07-02T12:00"),
]


@pytest.mark.parametrize(
    ("conditions", "matched"),
    [
        ('src = "10.0.0.0/24"', [0]),
        ('DST = ["10.0.0.5", "10.9.0.0/16"]', [0, 1]),
        ('host = "10.0.0.5"\nport = 22', [1]),
        ('src = "2001:DB8::/32"', [2]),
        ('port = "22, 8000-8100"', [1, 2]),
        ('hours = "21:00-01:00"', [0, 1]),
        ('hours = "23-2"\ntimezone = "Europe/Berlin"', [1]),
        ('port = "0-65535"\nexpires = 2024-07-01', [0, 1]),
        ('port = "0-65535"\nexpires = "2024-07-01T12:00"', [0]),
    ],
)
def test_a_rule_matches_the_flows_that_meet_all_its_conditions(conditions, matched):
    headers, counts = FlowBatch.blank("lab", len(FLOWS)).headers, Counter()
    sources, destinations, headers["dst_port"], times = zip(*FLOWS, strict=True)
    headers["src_ip"] = addresses_of(sources)
    headers["dst_ip"] = addresses_of(destinations)
    headers["time_us"] = np.array(times, "datetime64[us]").astype(int)
    kept = Rules(f'[[rule]]\nreason = "why"\n{conditions}').kept(headers, counts)
    assert np.flatnonzero(~kept).tolist() == matched and counts == {"why": len(matched)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rule]]\nport = 1", "reason"),
        ('[[rule]]\nreason = "x"', "every flow"),
        ('[[rule]]\nreason = "x"\nsource = "10.0.0.1"', "source"),
        ('[[rule]]\nreason = "x"\nsrc = "10.0.0.300"', "10.0.0.300"),
        ('[[rule]]\nreason = "x"\nsrc = ""\nport = 1', "rule 1"),
        ('[[rule]]\nreason = "x"\nport = 70000', "no port"),
        ('[[rule]]\nreason = "x"\nhours = "2am-4am"', "24-hour"),
        ('[[rule]]\nreason = "x"\nport = 1\ntimezone = "Mars"', "timezone"),
        ('[[rule]]\nreason = "x"\nport = 1\nexpires = "01/02/2027"', "2027-01-31"),
        ('[[rule]]\nreason = "x"\nsrc = []\nport = 1', "empty list"),
        ('[rule]\nreason = "x"', "must begin"),
        ("[[rule]]\nreason = x", "line 2"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Rules.read(tmp_path / "rules.toml")


def test_suppressed_flows_are_as_if_they_had_never_come(scorer):
    flows = stream(traffic(1000), traffic(2000, SCAN, 0.8), traffic(500, seed=1))
    scans, rules = (
        sent_by(flows, SCAN.source),
        Rules(f'[[rule]]\nreason = "scanner"\nsrc = "{SCAN.source}"'),
    )
    output, without = (
        Detector(scorer, Settings(), rules).process([flows, END]),
        Detector(scorer, Settings()).process([flows[~scans], END]),
    )
    assert (output.alerts, output.events, output.suppressed) == (
        without.alerts,
        without.events,
        {"scanner": scans.sum()},
    )
