"""What the topics hold for training and for the gate: flows, their labels and verdicts, and what is in an incident."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from detector.analysers.finding import LOW
from detector.errors import InputError, MessageError
from detector.flows.batch import FlowBatch, Mark, flow_ids
from detector.flows.labels import BENIGN, UNKNOWN, LabelBatch, LabelledFlows, Labels
from detector.incidents.finder import FlowFinder
from detector.incidents.register import REMEMBERED_US, Register
from detector.incidents.runs import Run
from detector.kafka.reader import Reader
from detector.wire.labels import decode_labels
from driftgate.history.reading import History
from driftgate.triage.finding_runs import register_on_topic
from driftgate.triage.incident_flows import Topics, header_of
from driftgate.triage.sources import source_of
from producers.topic_flows import conversations_since
from training.retraining.candidate import Recent
from training.retraining.vouching import NO_VERDICT, is_within_verdicts

log = logging.getLogger(__name__)

MOST_FLOWS = 3_000_000  # about 2 GB
_LATEST_LABEL_FLOWS = 100_000  # labels that are further behind have stopped
_PASSING_FLOWS = 96  # a closed, low incident with fewer is an ordinary false alarm, and normal must include those


def recents_of_files(played: Iterable[LabelledFlows | Mark]) -> list[Recent]:
    by_sensor = defaultdict(list)
    for batch in (each for each in played if isinstance(each, LabelledFlows)):
        by_sensor[batch.flows.sensor].append(batch)
    return [Recent.of(batches) for batches in by_sensor.values()]


def recents_of_topics(topics: Topics, last_s: float | None, keeps_latest: bool = False) -> list[Recent]:
    """What was written in the last `last_s` seconds. Past the limit it is refused, unless it `keeps_latest`."""
    since_ms = 0 if last_s is None else max(int(1000 * (time.time() - last_s)), 0)
    by_sensor = _recorded(topics, since_ms, keeps_latest) or _flows_by_sensor(topics, since_ms, keeps_latest)
    streamed, verdicts = _labels_by_sensor(topics, since_ms)
    runs = _suspect_runs(register_on_topic(topics))
    finder = FlowFinder(run.details for run in runs)
    recents = []
    for sensor, flows in by_sensor.items():
        ids = flow_ids(flows.headers["source"], flows.headers["row"])
        labels = _latest(ids, streamed[sensor])
        known = np.flatnonzero(labels.codes != UNKNOWN)
        is_streamed = len(known) and len(ids) - known[-1] < _LATEST_LABEL_FLOWS
        both = Labels.join([labels, _latest(ids, [batch for _, batch in verdicts[sensor]])])
        places = np.arange(len(ids))
        labels = both[np.where(both.codes[len(ids) :] == UNKNOWN, places, places + len(ids))]
        is_suspect = np.zeros(len(ids), bool)
        found = list(finder.rows_by_run(flows).values())
        found += FlowFinder(finder.unseen, by_time=True).rows_by_run(flows).values()
        for rows in found:
            is_suspect[rows] = True
        recent = Recent(LabelledFlows(flows, labels), is_suspect, int(known[-1]) + 1 if is_streamed else None)
        is_kept = is_within_verdicts(flows, _benign_verdicts(ids, verdicts[sensor]))
        if surplus := int((~is_kept).sum()):
            log.info(
                "%s flows that were marked benign are left out, so that they do not outweigh the rest", f"{surplus:,}"
            )
        recents.append(recent.only(is_kept) if surplus else recent)
    if suspects := sum(int((each.is_suspect & ~each.is_normal()).sum()) for each in recents):
        log.info("%s flows are in incidents, and do not count as normal", f"{suspects:,}")
    return recents


def _recorded(topics: Topics, since_ms: int, keeps_latest: bool) -> dict[str, FlowBatch]:
    """Empty without a history that is current."""
    if not topics.history or source_of(topics).caution():
        return {}
    # Older incidents are forgotten, so their flows would pass for normal.
    remembered_ms = int(1000 * time.time()) - REMEMBERED_US // 1000
    batches = History(topics.history).latest(max(since_ms, remembered_ms), MOST_FLOWS + (not keeps_latest))
    if sum(map(len, batches)) > MOST_FLOWS:
        raise _over_the_limit(topics)
    return {flows.sensor: flows for flows in batches}


def _over_the_limit(topics: Topics) -> InputError:
    return InputError(f"{topics.names.shared('flows')}: over the limit of {MOST_FLOWS:,} flows; give a shorter --last")


def _flows_by_sensor(topics: Topics, since_ms: int, keeps_latest: bool) -> dict[str, FlowBatch]:
    batches: dict[str, deque[FlowBatch]] = defaultdict(deque)
    counts: dict[str, int] = defaultdict(int)
    for _, flows in conversations_since(topics.cluster, topics.names, since_ms, topics.options):
        batches[flows.sensor].append(flows)
        counts[flows.sensor] += len(flows)
        while sum(counts.values()) > MOST_FLOWS:
            if not keeps_latest:
                raise _over_the_limit(topics)
            busiest = max(counts, key=counts.__getitem__)
            counts[busiest] -= len(batches[busiest].popleft())
    return {sensor: FlowBatch.join(list(own)) for sensor, own in batches.items() if own}


def _labels_by_sensor(topics: Topics, since_ms: int) -> tuple[dict[str, list], dict[str, list]]:
    """Those that were streamed, and those from analysts' verdicts, each with its incident's id."""
    streamed: dict[str, list[LabelBatch]] = defaultdict(list)
    verdicts: dict[str, list[tuple[str, LabelBatch]]] = defaultdict(list)
    with Reader(topics.cluster, topics.names, [topics.names.shared("labels")], True, since_ms) as reader:
        for message in reader.backlog_messages():
            with suppress(MessageError):  # the monitor and the workers report those
                batch = decode_labels(message.value() or b"", message.key() or b"")
                if incident := header_of(message, "incident"):
                    verdicts[batch.sensor].append((incident, batch))
                else:
                    streamed[batch.sensor].append(batch)
    return streamed, verdicts


def _benign_verdicts(ids: np.ndarray, verdicts: list[tuple[str, LabelBatch]]) -> np.ndarray:
    """For each flow whose last verdict was benign, a number for that verdict's incident."""
    numbers: dict[str, int] = {}
    found = np.full(len(ids), NO_VERDICT)
    order = np.argsort(ids)
    for incident, batch in verdicts:
        given = flow_ids(batch.sources, batch.rows)
        places = order[np.searchsorted(ids, given, sorter=order).clip(max=len(ids) - 1)]
        is_here = ids[places] == given
        number = numbers.setdefault(incident, len(numbers))
        found[places[is_here]] = np.where(batch.labels.codes[is_here] == BENIGN, number, NO_VERDICT)
    return found


def _latest(ids: np.ndarray, batches: list[LabelBatch]) -> Labels:
    """For each flow, the last label that it was given."""
    given = Labels.join([*(batch.labels for batch in batches), Labels.unknown(1)])
    given_ids = np.concatenate([np.zeros(0, np.uint64), *(flow_ids(batch.sources, batch.rows) for batch in batches)])
    order = np.argsort(given_ids, kind="stable")
    places = np.append(order, len(order))[np.searchsorted(given_ids[order], ids, "right") - 1]
    return given[np.where(np.append(given_ids, np.uint64(0))[places] == ids, places, len(order))]


def _suspect_runs(register: Register) -> list[Run]:
    """Flows that an analyst has marked have labels that say so, and those outweigh this."""
    runs: list[Run] = []
    now_ms = 1000 * time.time()
    for group in register.grouping.all_groups:  # weak findings that keep coming may be a slow attack
        is_small = group.summary.severity == LOW and group.summary.flows < _PASSING_FLOWS
        is_slight = is_small and register.is_closed(group, now_ms)
        if not is_slight or any(run.is_named for run in group.runs.values()):
            runs += group.runs.values()
    return runs
