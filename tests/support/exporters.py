"""Generated connections, and the lines that each kind of sensor would write about them."""

import json
import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from detector.flows.batch import FlowBatch
from detector.flows.outcomes import ACK, FIN, PSH, SYN
from detector.pipeline.arrivals import Arrivals
from detector.state.sections import StoredSections
from detector.wire.flows import Envelope
from producers.topic_flows import decode_sensor_json
from tests.support import sources
from tests.support.flows import pieces
from tests.support.sources import AWS_HEADER, START_S

_HEADER_BYTES = 40


@dataclass(frozen=True)
class Connection:
    """Sizes are payload. One that receives nothing was never answered."""

    at_s: float
    client: str
    client_port: int
    server: str
    port: int
    sent: int = 800
    received: int = 3000
    lasts_s: float = 1
    protocol: int = 6

    def packets(self, payload):
        return 4 + payload // 1400 if self.received else int(payload == self.sent)

    def cut(self, every_s):
        """Each piece's start and end, its share of the traffic, and whether it is the first and the last."""
        count = math.ceil(self.lasts_s / every_s)
        start_s = START_S + self.at_s
        for number in range(count):
            end_s = start_s + min(self.lasts_s, (number + 1) * every_s)
            yield start_s + number * every_s, end_s, 1 / count, number == 0, number == count - 1

    def ways(self):
        there = (self.client, self.client_port, self.server, self.port, self.sent)
        back = (self.server, self.port, self.client, self.client_port, self.received)
        return [there, back] if self.received else [there]

    def counts(self, payload, share=1):
        """Packets, and bytes with their headers."""
        packets = math.ceil(self.packets(payload) * share)
        return packets, int(payload * share) + _HEADER_BYTES * packets


def _halves(connections):
    """With an active timeout of a minute."""
    for each in connections:
        for start_s, end_s, share, is_first, is_last in each.cut(60):
            flags = (ACK | PSH | SYN * is_first | FIN * is_last) if each.received else SYN
            for *ends, payload in each.ways():
                yield each, ends, each.counts(payload, share), start_s, end_s, flags * (each.protocol == 6)


def _at_home(source, destination):
    return [host for host in (source, destination) if host.startswith("10.")]


def _zeek(connections):
    for number, each in enumerate(connections):
        there = each.counts(each.sent)
        back = each.counts(each.received) if each.received else (0, 0)
        record = {"ts": START_S + each.at_s + 0.0, "duration": each.lasts_s, "local_orig": None, "local_resp": None}
        record |= {"id.orig_h": each.client, "id.orig_p": each.client_port, "id.resp_h": each.server}
        record |= {"id.resp_p": each.port, "proto": "tcp" if each.protocol == 6 else "udp", "orig_bytes": each.sent}
        record |= {"resp_bytes": each.received, "conn_state": "SF" if each.received else "S0", "orig_pkts": there[0]}
        record |= {"orig_ip_bytes": there[1], "resp_pkts": back[0], "resp_ip_bytes": back[1]}
        yield json.dumps(sources.zeek(number, **record))


def _netflow(connections):
    for each, ends, counts, start_s, end_s, flags in _halves(connections):
        more = {"time_flow_end_ns": int(end_s * 1e9), "tcp_flags": flags, "proto": each.protocol}
        yield sources.goflow2(*ends, *counts, start_s, **more)


def _aws(connections, window_s=1):
    for each, (source, source_port, destination, port), (packets, size), start_s, end_s, _ in _halves(connections):
        times = f"{int(start_s // window_s * window_s)} {int(end_s // window_s + 1) * window_s}"
        for host in _at_home(source, destination):
            ends = f"{source} {destination} {source_port} {port} {each.protocol}"
            yield f"2 123 eni-{host} {ends} {packets} {size} {times} ACCEPT OK"


def _google(connections):
    for each, ends, (packets, size), start_s, end_s, _ in _halves(connections):
        for host in _at_home(ends[0], ends[2]):
            reporter = "SRC" if host == ends[0] else "DEST"
            entry = json.loads(sources.google(*ends, packets, size - _HEADER_BYTES * packets, reporter))
            entry["jsonPayload"]["connection"]["protocol"] = each.protocol
            entry["jsonPayload"] |= {"start_time": iso(start_s), "end_time": iso(end_s)}
            yield json.dumps(entry)


def _azure(connections):
    for each in connections:
        for _, end_s, share, _, is_last in each.cut(300):
            back = each.counts(each.received, share) if each.received else (0, 0)
            counts = ",".join(map(str, (*each.counts(each.sent, share), *back)))
            for host in _at_home(each.client, each.server):
                ends = f"{each.client},{each.server},{each.client_port},{each.port},{each.protocol}"
                state = f"{'O' if host == each.client else 'I'},{'E' if is_last else 'C'}"
                yield sources.azure(f"{int(end_s * 1000)},{ends},{state},NX,{counts}")


FORMS = {"zeek": _zeek, "netflow": _netflow, "aws": _aws, "google": _google, "azure": _azure}


def iso(time_s):
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="microseconds")


def write(path, lines):
    lines = list(lines)
    path.write_text("\n".join([AWS_HEADER] * lines[0].startswith("2 ") + lines) + "\n")
    return path


def records(*lines):
    """As a topic gives them."""
    [flows] = decode_sensor_json("t", [Envelope(line.encode(), offset=at) for at, line in enumerate(lines)]).records
    return replace(flows, sensor="lab")


def arrived(flows, cuts=(), restores=False):
    """What the analysers are shown of these records."""
    arrivals = Arrivals("lab")
    found = []
    for piece in pieces(flows, cuts):
        found += arrivals.read(piece)
        if restores:
            stored = {section.name: section.encode(content) for section, content in arrivals.save().items()}
            (arrivals := Arrivals("lab")).load(StoredSections(stored))
    return FlowBatch.join([each.flows for each in found + arrivals.finish()])
