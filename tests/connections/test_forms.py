"""The same generated connections give the same incidents, whichever sensor wrote them."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.flows.batch import Piece
from tests.support.attacks import hunted
from tests.support.exporters import FORMS, Connection, write
from tests.support.flows import read

HOURS = 9
EXPECTED = {
    ("beacon", "10.0.0.11", 2),
    ("scan", "10.0.0.12", 2),
    ("guessing", "192.0.2.50", 2),
    ("long-connection", "10.0.0.14", 2),
    ("upload", "10.0.0.15", 2),
    ("lateral", "10.0.0.17", 3),
}


def office(draw):
    """Five attacks, and a tunnel, a pool and a monitor that look like more of them when each record is counted."""
    ports = iter(draw.sample(range(32_768, 61_000), 2000))

    def connection(at_s, client, server, port, *more, **named):
        return Connection(round(at_s, 3), client, next(ports), server, port, *more, **named)

    def hour():
        return draw.uniform(0, (HOURS - 4) * 3600)

    found = [
        connection(draw.uniform(0, HOURS * 3600), f"10.0.0.{draw.randrange(20, 28)}", f"198.18.0.{n % 9 + 1}", 443)
        for n in range(200)
    ]
    start_s = hour()
    found += [connection(start_s + 60 * n + draw.uniform(0, 9), "10.0.0.11", "203.0.113.1", 8443) for n in range(70)]
    start_s = hour()
    found += [connection(start_s + n, "10.0.0.12", f"10.0.9.{n + 1}", 445, 0, 0) for n in range(40)]
    start_s = hour()
    found += [connection(start_s + 8 * n, "192.0.2.50", "10.0.0.13", 22, 1500, 2200, 4) for n in range(110)]
    found.append(connection(0, "10.0.0.14", "203.0.113.2", 4444, 900_000, 500_000, 8.5 * 3600))
    found.append(connection(hour(), "10.0.0.15", "203.0.113.3", 443, 2 * 10**9, 10**6, 1200))
    found.append(connection(hour(), "10.0.0.16", "203.0.113.4", 5182, 10**8, 10**8, 2 * 3600, protocol=17))
    found += [connection(99 + 17 * n, "10.0.0.16", "203.0.113.5", 27017, 10**6, 10**7, 2 * 3600) for n in range(2)]
    return found + [connection(300 * n, "10.0.0.17", "10.0.0.18", 22, 2100, 2900) for n in range(24)]


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=3)
@given(seed=st.integers(0, 1 << 32))
def test_every_form_gives_the_same_connections_and_incidents_from_shuffled_files(tmp_path_factory, form, seed):
    draw = random.Random(seed)
    connections = office(draw)
    lines = list(FORMS[form](connections))
    draw.shuffle(lines)
    folder = tmp_path_factory.mktemp(form)
    for number in range(3):
        write(folder / f"flows.{number}.log", lines[number::3])
    flows = read(folder).flows
    firsts = flows.headers[flows.headers["piece"] == Piece.FIRST]
    assert sorted(firsts[["src_port", "dst_port"]].tolist()) == sorted((c.client_port, c.port) for c in connections)
    # Headers and the rounding of pieces add a few in a hundred. A double would add as much again.
    assert 0.999 < flows.column("byte_count_total").sum() / sum(c.sent + c.received for c in connections) < 1.05
    incidents, _ = hunted(flows)
    assert sorted((*each.kinds, each.attacker, each.severity) for each in incidents) == sorted(EXPECTED)
