"""Generated records of one connection, and what the stage makes of them."""

import json

from detector.connections.stage import Connections
from detector.flows.batch import FlowBatch
from detector.flows.outcomes import ACK, FIN, PSH, SYN
from driftgate.triage.flow_table import flow_rows
from tests.support.exporters import iso, records
from tests.support.sources import ECS, START_S, azure, goflow2, zeek

HOST, ROUTER, PEER = "10.0.0.1", "198.51.100.1", "203.0.113.7"
OPENING, DATA, WHOLE = SYN | ACK | PSH, ACK | PSH, SYN | ACK | PSH | FIN
UDP = {"proto": "UDP"}


def out(at_s=0, flags=WHOLE, packets=5, size=900, host=HOST, port=40000, peer=PEER, **more):
    """It lasts two seconds, as does the next."""
    return goflow2(host, port, peer, 443, packets, size, START_S + at_s, tcp_flags=flags, **more)


def back(at_s=0, flags=WHOLE, packets=6, size=4000, host=HOST, port=40000, peer=PEER, **more):
    return goflow2(peer, 443, host, port, packets, size, START_S + at_s + 0.01, tcp_flags=flags, **more)


def both(*arguments, **more):
    return [out(*arguments, **more), back(*arguments, **more)]


def others(until_s):
    """Traffic that keeps the clock going."""
    return [out(at_s, host="10.9.0.1", peer="10.9.0.2", port=50000 + at_s) for at_s in range(0, until_s, 100)]


def shown(flows, *columns):
    return [tuple(row[name] for name in columns) for row in flow_rows(flows)]


def settled(*lines):
    """The flows, and the account of them."""
    stage = Connections("lab")
    flows = FlowBatch.join([stage.read(records(*lines)), stage.finish()])
    account = stage.account
    assert len(lines) == account.records == account.flows + account.merged + account.doubles
    return flows, account


def by_azure(at_s, state, way="O", protocol=6, counts="5,900,6,4000"):
    return azure(f"{START_S + at_s}000,{HOST},10.0.0.2,40000,443,{protocol},{way},{state},NX,{counts}")


def by_firewall(at_s, lasted_s, size, observer="10.9.9.9"):
    record = ECS | {"event": {"start": iso(START_S + at_s), "duration": lasted_s * 10**9}, "observer": {"ip": observer}}
    return json.dumps(record | {"source": ECS["source"] | {"bytes": size}})


def by_zeek(at_s, state, **more):
    return json.dumps(zeek(at_s, conn_state=state, **more))
