"""Runs `up` through each of `service_faults`, and then twice on one generated Zeek log: undisturbed, and with kills.

The second time every part is killed, the log is rotated and Kafka is away. It fails unless the flows, alerts and
incidents are the same, and every incident in the queue reached the webhook.
"""

import argparse
import json
import os
import re
import signal
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.service_faults import FAULTS, run_faults
from benchmarks.service_rig import Hook, Service, flows_in
from producers.generated import generate_day

PARTS = ("follow", "detect", "incidents", "monitor", "notify", "retrain", "Apache Kafka")


@dataclass
class Outcome:
    flows: list[tuple]
    alerts: list[dict]
    incidents: dict[str, dict]
    notified: set[str]


def zeek_lines() -> list[str]:
    """Thursday, which has four attacks to name, and then a quiet Monday of the next week, by which they have ended."""
    days = pd.concat(generate_day(day, 0, 3000).to_pandas() for day in (3, 7))
    names = {"src_ip": "id.orig_h", "src_port": "id.orig_p", "dst_ip": "id.resp_h", "dst_port": "id.resp_p"}
    names |= {"pkt_count_fwd": "orig_pkts", "pkt_count_bwd": "resp_pkts"}
    names |= {"byte_count_fwd": "orig_bytes", "byte_count_bwd": "resp_bytes"}
    log = days[list(names)].rename(columns=names)
    log["ts"] = (days.timestamp - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    log["duration"] = days.flow_duration / 1e6
    log["proto"] = days.protocol.map({6: "tcp", 17: "udp"})
    log["conn_state"] = ["SF" if each else "S0" for each in days.byte_count_bwd > 0]
    return [json.dumps(record) + "\n" for record in log.to_dict("records")]


def outcome_of(service: Service, hook: Hook) -> Outcome:
    batches = (batch for message in service.messages("flows") for batch in flows_in(message))
    flows = [header for batch in batches for header in batch.headers[["source", "row", "time_us"]].tolist()]
    notified = set(re.findall(r"incident=(\w+)", hook.text()))
    return Outcome(flows, service.records("alerts"), service.incidents(), notified)


def run(folder: Path, outage_s: float | None) -> Outcome:
    """With no `outage_s`, nothing is disturbed."""
    lines = zeek_lines()
    size = len(lines) // (len(PARTS) + 5)  # the disturbances all fall on Thursday, or just after it
    folder.mkdir()
    (log := folder / "conn.log").touch()

    def append(piece: list[str]) -> None:
        with log.open("a") as file:
            file.writelines(piece)

    with ExitStack() as stack:
        hook = Hook(stack)
        service = Service(folder, f'sources = "conn.log"\nnotifications.urls = "{hook.url}"', stack)
        append(lines[:size])
        service.wait(lambda: "detect: reading" in service.said() and outcome_of(service, hook).flows)
        for number, part in enumerate(PARTS, 1):
            piece = lines[number * size : (number + 1) * size]
            started = service.starts(part)
            append(piece[: size // 3])
            if outage_s is not None:
                time.sleep(0.15)  # so that the kill meets work in progress
                if part == "Apache Kafka":
                    service.process.send_signal(signal.SIGSTOP)  # or it would start Kafka again at once
                os.kill(started[-1], signal.SIGKILL)
            append(piece[size // 3 : size // 2])
            if part == "follow":
                log.rename(folder / "conn.log.1")
            append(piece[size // 2 :])
            if outage_s is not None:
                time.sleep(outage_s * (part == "Apache Kafka"))
                service.process.send_signal(signal.SIGCONT)
                service.wait(lambda part=part, started=started: service.starts(part) != started)  # type: ignore[misc]
        append(lines[(len(PARTS) + 1) * size :])
        service.wait(lambda: _is_complete(outcome_of(service, hook), len(lines)))
        return outcome_of(service, hook)


def _is_complete(outcome: Outcome, flows: int) -> bool:
    queue = {name for name, incident in outcome.incidents.items() if incident["severity"] < 3}
    finals = {each["driftgate"]["run_id"] for each in outcome.alerts if each["driftgate"]["final"]}
    counted = sum(incident["alerts"] for incident in outcome.incidents.values())
    has_ended = len(finals) == len({each["driftgate"]["run_id"] for each in outcome.alerts}) >= 4
    return len(outcome.flows) >= flows and has_ended and counted >= len(outcome.alerts) and queue <= outcome.notified


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outage", type=float, default=300, help="seconds for which Kafka is away")
    parser.add_argument("--webhook-outage", type=float, default=3600, help="seconds for which webhooks are down")
    parser.add_argument("--only", nargs="+", choices=["kills", *FAULTS], default=["kills", *FAULTS])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch:
        if faults := [name for name in arguments.only if name != "kills"]:
            for heard in run_faults(Path(scratch, "faults"), faults, arguments.webhook_outage):
                times = f"heard after {heard.after_s:.0f} s, and the recovery after {heard.recovery_after_s:.0f} s"
                print(f"{heard.fault}: {times}\n{textwrap.indent(heard.status, '    ')}", flush=True)
            print("each flow came once, and each scan was notified and exported once, or said to be lost", flush=True)
        if "kills" not in arguments.only:
            return
        calm = run(Path(scratch, "calm"), None)
        disturbed = run(Path(scratch, "disturbed"), arguments.outage)
    for name in ("flows", "alerts", "incidents", "notified"):
        is_same = getattr(calm, name) == getattr(disturbed, name)
        print(f"{name}: {len(getattr(calm, name)):,} undisturbed, and {'the same' if is_same else 'OTHERS'} disturbed")
    sys.exit(calm != disturbed)


if __name__ == "__main__":
    main()
