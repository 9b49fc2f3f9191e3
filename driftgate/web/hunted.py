"""The page for files that `hunt` has read. There is no Kafka, so marks last only as long as the process."""

import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from aiohttp import web

from detector.flows.home import Home
from detector.incidents.marks import Marks, Verdict
from detector.incidents.register import Register
from detector.incidents.runs import Run
from driftgate.triage.rule_book import RuleBook
from driftgate.triage.sources import Source
from driftgate.triage.verdicts import flows_by_run
from driftgate.web.answers import as_json, page_routes
from driftgate.web.desk import Desk
from driftgate.web.server import Address, serving
from driftgate.web.state import counts_of, sensors_of
from driftgate.web.triage_routes import TriageRoutes


def serve_hunted(
    register: Register, source: Source, flows: dict[str, int], address: Address, rules: Path | None, home: Home
) -> AbstractContextManager[str]:
    """`flows` are the counts by sensor."""

    def publish(incident_id: str, runs: Sequence[Run], verdict: Verdict, note: str) -> int:
        with desk.lock:
            desk.marks.add(incident_id, verdict, flows_by_run(runs), int(1000 * time.time()), note)
        return sum(run.details.flows.count for run in runs)

    async def state(request: web.Request) -> web.Response:
        asked = request.query.get("sensor") or None
        with desk.lock:
            about = {"sensors": sorted({*flows, *sensors_of(desk)}), **counts_of(desk, asked)}
        return as_json(about | {"flows": flows.get(asked, 0) if asked else sum(flows.values())})

    rule_book = RuleBook(rules) if rules else None
    desk = Desk(threading.Lock(), register, Marks(), source, publish, rule_book, home, is_live=False)
    return serving([*page_routes(), web.get("/api/state", state), *TriageRoutes(desk).all()], address)
