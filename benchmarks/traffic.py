"""Long streams for benchmarks, made by repeating a sample's flows under new ids, times and hosts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from detector.flows.addresses import addresses_of
from detector.flows.batch import FlowBatch
from detector.flows.labels import BENIGN, LabelledFlows
from detector.flows.vocabulary import columns_of
from producers.playlist import Playlist, Selection
from producers.reading.synthetic_clock import parse_days

START_US = 1_700_000_000_000_000
_STEP_US = 1000
_COUNTS = ["flow_duration", "pkt_count_fwd", "pkt_count_bwd", "byte_count_fwd", "byte_count_bwd"]
_CLIENTS = 20
_SERVER = "203.0.113.9"
_HEADER_BYTES = 40  # of IPv4 and TCP


def playlist_of(data: Path, days: str) -> Playlist:
    return Playlist([data], Selection(parse_days(days)))


def later_days(data: Path) -> LabelledFlows:
    return LabelledFlows.join([each for each in playlist_of(data, "thu,fri") if isinstance(each, LabelledFlows)])


def with_few_attacks(sample: LabelledFlows, share: float) -> FlowBatch:
    """Every benign flow, and attack flows in their places that make this share of all."""
    is_attack = sample.labels.codes > BENIGN
    kept = share / (1 - share) * (~is_attack).sum() / is_attack.sum()
    return sample.flows[~is_attack | (np.random.default_rng(0).random(len(sample)) < kept)]


def repeated(
    sample: FlowBatch, sensor: str, flows: int, hosts: int = 0, batch: int = 1024, step_us: int = _STEP_US
) -> Iterator[FlowBatch]:
    """By default a thousand flows a second of event time. With `hosts`, sources are drawn from that many."""
    draw, shift = np.random.default_rng(list(sensor.encode())), sum(sensor.encode()) * 997
    for start in range(0, flows, batch):
        rows = np.arange(start, min(start + batch, flows))
        part = replace(sample[(rows + shift) % len(sample)], sensor=sensor)
        part.headers["source"] = b"repeated"
        part.headers["row"] = rows
        part.headers["time_us"] = START_US + rows * step_us
        if hosts:
            part.headers["src_ip"] = addresses_of(_host(each) for each in draw.integers(hosts, size=len(rows)).tolist())
        yield part


def _host(number: int) -> str:
    return f"2001:db8::{number >> 16:x}:{number & 0xFFFF:x}"


def as_zeek(flows: FlowBatch) -> Iterator[bytes]:
    """Lines of `conn.log` in JSON, with the flows' own counts and durations."""
    for header, (duration_us, sent, received, sent_bytes, received_bytes) in _counted(flows):
        yield msgspec.json.encode(
            {
                "ts": header["time_us"] / 1e6,
                "uid": f"C{header['row']:017d}",
                "id.orig_h": _client(header),
                "id.orig_p": _client_port(header),
                "id.resp_h": _SERVER,
                "id.resp_p": header["dst_port"],
                "proto": "tcp",
                "duration": duration_us / 1e6,
                "orig_bytes": sent_bytes,
                "resp_bytes": received_bytes,
                "conn_state": "SF" if received else "S0",
                "missed_bytes": 0,
                "history": "ShADadFf" if received else "S",
                "orig_pkts": sent,
                "orig_ip_bytes": sent_bytes + _HEADER_BYTES * sent,
                "resp_pkts": received,
                "resp_ip_bytes": received_bytes + _HEADER_BYTES * received,
            }
        )


def as_goflow2(flows: FlowBatch) -> Iterator[bytes]:
    """Two one-way records for each flow, with the fields that goflow2 fills in for NetFlow v5."""
    for header, (duration_us, sent, received, sent_bytes, received_bytes) in _counted(flows):
        client = _client(header), _client_port(header)
        server = _SERVER, header["dst_port"]
        for source, destination, packets, payload in (
            (client, server, sent, sent_bytes),
            (server, client, received, received_bytes),
        ):
            yield msgspec.json.encode(
                {
                    "type": "NETFLOW_V5",
                    "time_received_ns": 1000 * header["time_us"],
                    "sequence_num": header["row"],
                    "sampling_rate": 0,
                    "sampler_address": "192.0.2.1",
                    "time_flow_start_ns": 1000 * (header["time_us"] - duration_us),
                    "time_flow_end_ns": 1000 * header["time_us"],
                    "bytes": payload + _HEADER_BYTES * max(packets, 1),
                    "packets": max(packets, 1),
                    "src_addr": source[0],
                    "dst_addr": destination[0],
                    "etype": "IPv4",
                    "proto": "TCP",
                    "src_port": source[1],
                    "dst_port": destination[1],
                    "in_if": 1,
                    "out_if": 2,
                    "tcp_flags": 27,
                }
            )


def _counted(flows: FlowBatch) -> Iterator[tuple[dict[str, int], list[int]]]:
    names = "time_us", "row", "dst_port"
    headers = (dict(zip(names, each, strict=True)) for each in flows.headers[list(names)].tolist())
    counts = np.nan_to_num(flows.values[:, columns_of(_COUNTS)]).clip(0).astype(np.int64)
    return zip(headers, counts.tolist(), strict=True)


def _client(header: dict[str, int]) -> str:
    return f"10.0.0.{1 + header['row'] % _CLIENTS}"


def _client_port(header: dict[str, int]) -> int:
    return 32_768 + header["row"] % 28_000
