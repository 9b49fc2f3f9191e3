"""The routes for incidents, hosts and rules. docs/page.md lists them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, Any, cast, get_args

import msgspec
from aiohttp import web

from detector.errors import InputError
from detector.incidents.grouping import Group
from detector.incidents.marks import Verdict
from detector.incidents.runs import Run
from driftgate.history.query import Found, Query
from driftgate.triage.finding_runs import runs_beginning
from driftgate.triage.flow_table import FLOW_COLUMNS, csv_lines, flow_rows
from driftgate.triage.host_view import Order, Shown, host_view
from driftgate.triage.involvement import peers_in_findings
from driftgate.triage.offers import offer_for
from driftgate.triage.rule_book import RuleBook, hidden_by
from driftgate.triage.samples import flows_in_brief, why_missing
from driftgate.triage.searching import Hosts
from driftgate.triage.sources import flows_of
from driftgate.triage.verdicts import checked_note
from driftgate.web import incident, queue
from driftgate.web.answers import as_json, aside, body_of, number_in, understood
from driftgate.web.desk import Desk

_MOST_EXPORTED_FLOWS = 200_000
_SHOWN_FLOWS = 100
_SHOWN_PAIRS = 1000
_SHOWN_PEERS = 100
_LONGEST_REASON = 200  # characters, as the rules' file allows
_CHANGED = "The incident has changed too much since it was shown; look again.\n"


class _Marking(msgspec.Struct):
    verdict: Verdict
    seen: dict[str, int] | None = None
    """The update of each run that the analyst was shown. Without it, the verdict is on the incident as it is now."""
    note: str = ""


class _Applying(msgspec.Struct):
    offered: list[dict[str, Any]] | None = None
    """As the analyst was shown them. Without it, the rules are those that are offered now."""
    note: str = ""
    days: Annotated[int, msgspec.Meta(ge=1, le=3660)] | None = 30
    """After today. None is for ever."""


class TriageRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._marking = asyncio.Lock()
        """A verdict that is slow must not overtake the one that corrects it."""

    def all(self) -> list[web.RouteDef]:
        return [
            web.get("/api/incidents", self._queue),
            web.get("/api/incidents/{id}", self._incident),
            web.get("/api/incidents/{id}/flows", self._flows),
            web.get("/api/incidents/{id}/findings.csv", self._findings_csv),
            web.get("/api/incidents/{id}/flows.csv", self._flows_csv),
            web.post("/api/incidents/{id}/verdict", self._mark),
            web.post("/api/incidents/{id}/rules", self._apply),
            web.get("/api/host", self._host),
            web.get("/api/host/flows", self._host_flows),
            web.get("/api/host/flows.csv", self._host_flows_csv),
            web.get("/api/rules", self._rules),
            web.get("/api/rules/{id}/hidden", self._hidden),
            web.post("/api/rules/{id}/undo", self._undo),
        ]

    async def _queue(self, request: web.Request) -> web.Response:
        search = understood(queue.Search.of, request.query)
        parts = await aside(queue.parts_of, self._desk, search.hosts) if search.hosts else None
        with self._desk.lock:
            return as_json(queue.page_of(self._desk, search, parts))

    async def _incident(self, request: web.Request) -> web.Response:
        with self._desk.lock:
            run_id, group = self._linked(request)
            full = incident.in_full(self._desk, group)
        full.update(linked_id=run_id, is_in_force=False)
        if (offered := full["offered"]) and self._desk.rule_book:
            with suppress(InputError):  # applying a rule then says what is wrong with the file
                full["is_in_force"] = not await asyncio.to_thread(self._desk.rule_book.lacking, offered)
        return as_json(full)

    async def _flows(self, request: web.Request) -> web.Response:
        group = self._group(request)
        runs = list(group.runs.values())
        hosts = group.summary.hosts
        return as_json(await aside(flows_in_brief, self._desk.source, runs, hosts, _SHOWN_FLOWS, _SHOWN_PAIRS))

    async def _findings_csv(self, request: web.Request) -> web.Response:
        rows = map(incident.finding_row, self._group(request).runs.values())
        return web.Response(text="".join(csv_lines(incident.FINDING_COLUMNS, rows)), content_type="text/csv")

    async def _flows_csv(self, request: web.Request) -> web.Response:
        runs = list(self._group(request).runs.values())
        if not (rows := await aside(_rows, flows_of(self._desk.source, runs), _MOST_EXPORTED_FLOWS + 1)):
            raise web.HTTPGone(text=f"{await aside(why_missing, self._desk.source, runs)}\n")
        return await _as_csv(rows, "ID")

    async def _mark(self, request: web.Request) -> web.Response:
        marking = await body_of(request, _Marking, '{"verdict": "benign"}, or "attack", or "clear"')
        note = understood(checked_note, marking.note)
        with self._desk.lock:
            _, group = self._linked(request)
            runs = self._as_seen(marking.seen) if marking.seen else list(group.runs.values())
        async with self._marking:
            flows = await aside(self._desk.publish, group.id, runs, marking.verdict, note)
        caution = None if flows else await aside(why_missing, self._desk.source, runs)
        return as_json({"verdict": marking.verdict, "flows": flows, "caution": caution})

    async def _apply(self, request: web.Request) -> web.Response:
        applying = await body_of(request, _Applying, '{"note": "why", "days": 30}')
        note = understood(checked_note, applying.note)
        with self._desk.lock:
            _, group = self._linked(request)
            rules = offer_for(group, self._desk.marks).rules
            note = note or self._desk.marks.standing(group).note
        if not rules:
            raise web.HTTPConflict(text="No rule is on offer. That takes a finding that is marked benign.\n")
        if applying.offered not in (None, rules):
            raise web.HTTPConflict(text=_CHANGED)
        about = {"reason": note[:_LONGEST_REASON] or incident.default_reason(group)}
        if applying.days:
            about["expires"] = (datetime.now(UTC) + timedelta(applying.days)).date().isoformat()
        if not (added := await aside(self._rule_book().apply, [about | each for each in rules], group.id)):
            raise web.HTTPConflict(text="It is in force already.\n")
        return as_json({"rules": added, "expires": about.get("expires")})

    async def _host(self, request: web.Request) -> web.Response:
        hosts = understood(Hosts, request.query.get("of", ""))
        if (order := request.query.get("order", "flows")) not in get_args(Order):
            raise web.HTTPBadRequest(text=f"order is one of {', '.join(get_args(Order))}.\n")
        with self._desk.lock:
            groups = self._desk.register.grouping.groups
        most = understood(number_in, request.query, "most", _SHOWN_PEERS)
        shown = Shown(cast(Order, order), most, await aside(peers_in_findings, hosts, groups))
        return as_json(await aside(host_view, self._desk.source, hosts, shown))

    async def _host_flows(self, request: web.Request) -> web.Response:
        rows = await aside(_rows, self._desk.source.search(_query_of(request)), _SHOWN_FLOWS + 1)
        return as_json({"flows": rows[:_SHOWN_FLOWS], "has_more": len(rows) > _SHOWN_FLOWS})

    async def _host_flows_csv(self, request: web.Request) -> web.Response:
        found = self._desk.source.search(_query_of(request))
        return await _as_csv(await aside(_rows, found, _MOST_EXPORTED_FLOWS + 1), "--host HOST")

    async def _rules(self, request: web.Request) -> web.Response:
        book = self._desk.rule_book
        entries = await aside(book.entries) if book else []
        listed = [vars(entry) | {"rules": entry.tables, "has_expired": entry.has_expired} for entry in entries]
        return as_json({"file": book and str(book.path), "entries": listed})

    async def _hidden(self, request: web.Request) -> web.Response:
        desk = self._desk
        for entry in await aside(self._rule_book().entries):
            if entry.id == request.match_info["id"]:
                return as_json(await aside(hidden_by, entry, desk.source, desk.home, desk.is_live))
        raise web.HTTPNotFound(text="The file no longer has that rule.\n")

    async def _undo(self, request: web.Request) -> web.Response:
        if not await aside(self._rule_book().undo, request.match_info["id"]):
            raise web.HTTPNotFound(text="The file has no such rule from the page. It may have been edited since.\n")
        return as_json({"undone": True})

    def _rule_book(self) -> RuleBook:
        if not self._desk.rule_book:
            raise web.HTTPConflict(text="The page has no file of rules. Start it with --suppress FILE.\n")
        return self._desk.rule_book

    def _linked(self, request: web.Request) -> tuple[str, Group]:
        """The whole id of which the request gives the start, and its incident. The caller holds the lock."""
        found = runs_beginning(request.match_info["id"], self._desk.register)
        if len(set(found.values())) > 1:
            raise web.HTTPBadRequest(text="Several incidents have an id that begins so. Give more of it.\n")
        if not found:
            raise web.HTTPNotFound(text="There is no such incident. The monitor keeps them for a week.\n")
        return next(iter(found.items()))

    def _group(self, request: web.Request) -> Group:
        with self._desk.lock:
            return self._linked(request)[1]

    def _as_seen(self, updates: dict[str, int]) -> list[Run]:
        known = self._desk.register.grouping.runs
        runs = [known[name].as_of(update) if name in known else None for name, update in updates.items()]
        if None in runs:
            raise web.HTTPConflict(text=_CHANGED)
        return [run for run in runs if run]


def _query_of(request: web.Request) -> Query:
    """A peer is rarer than the host whose view it is in."""
    written = [*request.query.getall("peer", []), request.query.get("of", "")]
    return Query(tuple(understood(Hosts, each) for each in written))


def _rows(found: Iterable[Found], most: int) -> list[dict[str, Any]]:
    return list(islice((row for each in found for row in flow_rows(each.flows, each.names)), most))


async def _as_csv(rows: list[dict[str, Any]], arguments: str) -> web.Response:
    if len(rows) > _MOST_EXPORTED_FLOWS:
        advice = f"use `driftgate flows {arguments} --csv`"
        raise web.HTTPBadRequest(text=f"That is over {_MOST_EXPORTED_FLOWS:,} flows; {advice}.\n")
    return web.Response(text=await aside("".join, csv_lines(FLOW_COLUMNS, rows)), content_type="text/csv")
