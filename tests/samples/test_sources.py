"""Real sensors' logs, real routers' datagrams, and inputs that users reported. The counts are those of their notes."""

import re
import socket
import time
from itertools import groupby

import numpy as np
import pytest

from tests.support.collectors import free_udp_port, goflow2
from tests.support.flows import read

NETWORKS = {
    **{"desktop-42": 15_696, "desktop-43": 9048, "hue": 452, "merlin-2": 8218, "hakai": 10_403, "torii-20": 3209},
    **{"njrat": 992, "nmap": 4504, "apt29-1": 613, "server": 105_918, "campus-6": 558_919},
}
THE_40 = {"flows": 40, "start": "2026-03-02T09:00:00", "duration": 664_437.5}
FAULTS = {
    **dict.fromkeys(("folder-conn-long", "folder-empty-stderr", "zeek-fields-change.log", "conn.log.zst"), THE_40),
    **dict.fromkeys(("zeek-kafka-static-values.json", "filebeat-message.json", "eve-syslog-prefix.log"), THE_40),
    **dict.fromkeys(("zat-timedelta.parquet", "zeek-logs.tar.gz", "eve-netflow-only.json"), THE_40),
    "zeek-conn-and-dns.json": THE_40 | {"skipped_rows": 40},
    "zeek-no-packet-fields.json": THE_40 | {"coverage": 9},
    "zeek-impossible-bytes.log": THE_40 | {"repairs": 26},
    "folder-truncated-gz": {"flows": 433},
    "unsw-encoded-classes.csv": {"unknown": 60},
    "benign-in-spanish.csv": {"unknown": 24, "attack": 36},
    "zeek-1970-clock.log": {"flows": 40, "start": "1970-01-01T00:00:18", "duration": 34_254},
    "cic-2017-date-with-pm.csv": {"start": "2017-07-05T19:46:12"},
    "cic-chinese-pm.csv": {"start": "2026-03-22T12:02:55", "end": "2026-03-22T19:15:05"},
    "negative-durations.csv": {"flows": 28, "repairs": 20},
    "python-meter-milliseconds.csv": {"duration": 116_955_810},
    "kaggle-attack-type.csv": {"benign": 53, "attack": 7},
    "slowloris-only-label.csv": {"attack": 40},
}
REFUSED = {"zeek-cut-no-header.log": "has no header", "linux-cooked-v2.pcap": "is Linux cooked v2", "qinq.pcap": "QinQ"}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_networks_log_reads_whole(samples, name):
    assert len(read(samples / "networks" / name)) == NETWORKS[name]


@pytest.mark.parametrize("name", FAULTS)
def test_a_reported_input_gives_its_right_result(samples, cli, name):
    files = cli("inspect", samples / "faults" / name, "--json").records()
    found = files[0] | files[0]["labels"] | {end: (files[0][end] or "")[:19] for end in ("start", "end")}
    found |= {"flows": sum(each["flows"] for each in files), "duration": found["median"]["flow_duration"]}
    assert {key: found[key] for key in FAULTS[name]} == FAULTS[name]


@pytest.mark.parametrize("name", REFUSED)
def test_an_unreadable_input_is_refused_for_its_true_reason(samples, cli, name):
    assert REFUSED[name] in cli("inspect", samples / "faults" / name).refusal()


def test_vendors_datagrams_give_credible_flows_or_a_reason(samples, tmp_path, cli):
    def vendor(path):
        return re.split("_(?:opt|tpl|data)", path.stem)[0]

    port, log = free_udp_port(), tmp_path / "flows.json"
    with goflow2(port, "-transport.file", log):
        for number, (_, paths) in enumerate(groupby(sorted(samples.glob("exports/*.dat"), key=vendor), key=vendor)):
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.bind((f"127.0.1.{number + 1}", 0))  # templates belong to their exporter's address
                for path in sorted(paths, key=lambda path: "tpl" not in path.name):
                    sender.sendto(path.read_bytes(), ("127.0.0.1", port))
                    time.sleep(0.02)
        time.sleep(0.5)
    [found] = cli("inspect", log, "--json").records()
    assert found["flows"] + found["skipped_rows"] == len(log.read_bytes().splitlines()) and found["flows"] > 300
    flows = read(log).flows
    sizes = flows.column("byte_count_total") / flows.column("pkt_count_total")
    assert found["start"] > "2005" and flows.ends_us().max() < 1e6 * (time.time() + 86_400)
    assert np.nanmin(flows.column("flow_duration")) >= 0 and 20 <= np.nanmin(sizes) < np.nanmax(sizes) <= 65_535
    assert len(read(samples / "exports/nfcapd.bin")) == 2398
