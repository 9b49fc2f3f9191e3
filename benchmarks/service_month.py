"""A generated month through `up`, at a steady rate of event time and as fast as the worker takes it.

It fails if the data folder ever exceeds its budget, a flow is lost, or a part's memory grows after the second week.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil

import driftgate
from benchmarks.rig import print_table, tell
from benchmarks.service_rig import Hook, Service
from driftgate.service.config import read_config
from driftgate.service.disk import usage_of
from producers.generated import BENIGN, flows_of

_DAY_S = 86_400
_DAYS = 30
_SCANS_A_DAY = 24
_SCANNED_PORTS = 200
_MOST_GROWTH = 1.1  # of the median, from week 2 to the last. The first fills what is remembered for a week
_FIELDS = {
    "src_ip": "id.orig_h",
    "src_port": "id.orig_p",
    "dst_ip": "id.resp_h",
    "dst_port": "id.resp_p",
    "byte_count_fwd": "orig_bytes",
    "byte_count_bwd": "resp_bytes",
    "pkt_count_fwd": "orig_pkts",
    "pkt_count_bwd": "resp_pkts",
}


def generated_day(day: int, start_s: float, count: int, scans: int) -> pd.DataFrame:
    """As Zeek's conn.log. Each scan comes from a host that was never seen before."""
    draw = np.random.default_rng(day)
    flows = pd.DataFrame(flows_of(list(BENIGN), draw.choice(len(BENIGN), count, p=list(BENIGN.values())), draw))
    log = flows[list(_FIELDS)].rename(columns=_FIELDS).astype(dict.fromkeys(list(_FIELDS.values())[4:], int))
    log.insert(0, "ts", start_s + _DAY_S * day + np.sort(draw.uniform(0, _DAY_S, count)))
    log.insert(1, "uid", [f"C{number:x}" for number in draw.integers(1 << 62, size=count).tolist()])
    log["proto"] = flows.protocol.map({6: "tcp", 17: "udp"})
    log["duration"] = flows.flow_duration / 1e6
    log["conn_state"] = "SF"
    for scan in range(scans):
        rows = log.index[scan * count // scans :][:_SCANNED_PORTS]
        changed = ["id.orig_h", "id.resp_h", "proto", "conn_state", "orig_bytes", "resp_bytes", "duration"]
        log.loc[rows, changed] = [f"10.8.{day}.{scan + 1}", f"10.9.{day}.{scan + 1}", "tcp", "REJ", 0, 0, 0.0]
        log.loc[rows, "id.resp_p"] = 1 + np.arange(len(rows))
    return log


def write(log: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        file.write("#separator \\x09\n#fields\t" + "\t".join(log.columns) + "\n")
        log.to_csv(file, sep="\t", header=False, index=False, float_format="%.6f")


class Samples:
    def __init__(self, service: Service) -> None:
        self.folder_bytes = 0
        self.memory: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        """By part and day, in bytes."""
        self._service = service

    def flows_judged(self, day: int) -> int:
        """Also measures."""
        service = self._service
        self.folder_bytes = max(self.folder_bytes, usage_of(service.data).total())
        started = dict(re.findall(r"started (.+) as process (\d+)", service.said())) | {"up": service.process.pid}
        for part, process in started.items():
            if psutil.pid_exists(int(process)):
                self.memory[part][day].append(psutil.Process(int(process)).memory_info().rss)
        return int(sum(check.figures.get("flows", 0) for check in service.health().checks))

    def megabytes(self, part: str, days: range, summary: Callable[[list[int]], float] = median) -> int:
        return round(summary([each for day in days for each in self.memory[part][day]] or [0]) / 1e6)


def run(folder: Path, rate: float, budget: str, stack: ExitStack) -> list[str]:
    """What went wrong."""
    count = round(rate * _DAY_S)
    start_s = time.time() - _DAYS * _DAY_S
    write(generated_day(_DAYS, start_s, 20_000, scans=0), folder / "benign.log")
    driftgate.train_baseline(folder / "benign.log", folder / "driftgate-data/models", epochs=1)
    hook = Hook(stack)
    settings = (
        f'sources = "conn.log"\ndata_budget = "{budget}"\nnotifications.urls = "{hook.url}"\nexport = "siem.json"'
    )
    service = Service(folder, settings, stack)
    samples = Samples(service)
    for day in range(_DAYS):
        write(generated_day(day, start_s, count, _SCANS_A_DAY), folder / "next")
        (folder / "next").replace(folder / "conn.log")
        service.wait(lambda day=day: samples.flows_judged(day) >= (day + 1) * count)  # type: ignore[misc]
        megabytes = {part: samples.megabytes(part, range(day, day + 1)) for part in samples.memory}
        tell(f"day {day + 1}: at most {samples.folder_bytes / 1e6:.0f} MB on disk; memory {megabytes}")
    weeks = range(7), range(7, 14), range(_DAYS - 7, _DAYS)
    memory = {part: [samples.megabytes(part, days) for days in weeks] for part in samples.memory}
    rows = [(part, *by_week, samples.megabytes(part, range(_DAYS), max)) for part, by_week in memory.items()]
    columns = "part", "week 1", "week 2", "last week", "peak"
    print_table(f"{_DAYS * count:,} generated flows; resident memory in MB, as medians", columns, rows)
    checks = {check.subject: check for check in service.health().checks}
    print(f"The data folder held at most {samples.folder_bytes / 1e6:.0f} MB. Now: {checks['data folder'].text}")
    print(f"{len(set(re.findall('incident=(.+)', hook.text())))} incidents were notified")
    wrong = [f"{part} grew" for part, (_, second, last) in memory.items() if last > _MOST_GROWTH * second]
    wrong += ["the budget was exceeded"] * (samples.folder_bytes > read_config(service.config).data_bytes)
    wrong += [checks["lost records"].text] * (checks["lost records"].status != "ok")
    wrong += ["flows came twice"] * (samples.flows_judged(_DAYS) != _DAYS * count)
    return wrong + re.findall(r".* ended with status .*", service.said())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=2, help="flows a second, of event time")
    parser.add_argument("--budget", default="500MB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="driftgate-") as scratch, ExitStack() as stack:
        wrong = run(Path(scratch), arguments.rate, arguments.budget, stack)
    sys.exit("\n".join(wrong) or 0)


if __name__ == "__main__":
    main()
