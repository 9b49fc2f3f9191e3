"""Drift events, and what they mean for trusting a sensor's alerts."""

import logging
from collections.abc import Iterable
from typing import Literal

import msgspec

log = logging.getLogger(__name__)

State = Literal["learning", "familiar", "unfamiliar"]
Turn = Literal["suspected", "accepted", "returned"]
_MOST_SENSORS = 10_000


class Feature(msgspec.Struct, frozen=True):
    name: str
    value: float
    baseline: float
    unit: str
    deviations: float
    """The distance between them, in standard deviations of a benign window."""


class DriftEvent(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    event_type: str = "drift"
    timestamp: str
    """The sensor's event time."""
    sensor: str
    windows: int
    """Judged so far."""
    model_version: int
    state: State
    """`unfamiliar`: unlike anything the model was trained on, so few alerts are no proof of few attacks."""
    distance: float
    """Of the typical recent window from the training traffic; above 1 is unfamiliar."""
    moved: list[Feature]
    missing_slots: list[str]
    """Features that the model was trained on and this sensor does not measure."""
    labelled_auc: float | None
    """The classifier's ranking of the windows labelled by feedback."""
    ranking_inverted: bool
    ended: bool = False
    """The sensor's stream has ended, and this repeats its last event."""
    cause: Literal["change", "attack"] | None = None
    """Why traffic is off its baseline. A change is broad, and is being learned. An attack is narrow, and is not."""
    change: Turn | None = None
    """Set only in the one event that announces this turn."""
    changed: list[Feature] = []
    """With a turn: the features that moved in most services, with their values after and before it."""
    flagged_share: float = 0.0
    """Of the windows since the last block ended."""


class DriftLog:
    """Says in the log when a sensor's standing changes in a way that bears on trusting its alerts."""

    def __init__(self) -> None:
        self._logged: dict[str, set[str]] = {}

    def tell(self, events: Iterable[DriftEvent]) -> None:
        for event in events:
            if len(self._logged) > _MOST_SENSORS:
                self._logged.clear()
            logged = self._logged.setdefault(event.sensor, set())
            cautions = cautions_of(event)
            for subject in cautions.keys() - logged:
                log.warning("sensor %s: %s", event.sensor, cautions[subject])
            logged.update(cautions)
            if event.change:
                log.warning("sensor %s: %s", event.sensor, notice_of(event))


def notice_of(event: DriftEvent) -> str:
    """For an event that announces a turn."""
    moved = ", ".join(f"{each.name} from {each.baseline:,.6g} to {each.value:,.6g}" for each in event.changed[:3])
    at = event.timestamp[:19]
    if event.change == "suspected":
        return (
            f"at {at}, flows changed across most services ({moved}). That is a change of sensor or network rather than "
            "an attack, so it is being learned. Until then, an attack that keeps the usual mix of ports may be missed"
        )
    if event.change == "accepted":
        return f"at {at}, the change was accepted as the new normal. The classifier was not trained on it; retrain"
    return f"at {at}, traffic went back to a state that was known before"


def cautions_of(event: DriftEvent) -> dict[str, str]:
    cautions = {}
    if missing := event.missing_slots:
        cautions[f"missing {len(missing)}"] = (
            f"lacks {len(missing)} features that the model was trained on: {', '.join(missing)}"
        )
    if event.state == "unfamiliar":
        moved = (
            ", ".join(f"{each.name} {each.deviations:+.1f} sd" for each in event.moved[:3]) or "no single feature leads"
        )
        cautions["unfamiliar"] = (
            f"at {event.timestamp[:19]}, traffic was unlike anything the model was trained on ({moved})"
        )
    if event.ranking_inverted:
        auc = "" if event.labelled_auc is None else f" (AUC {event.labelled_auc:.2f})"
        cautions["inverted"] = f"the classifier ranks labelled attacks below benign traffic{auc}; retrain"
    return cautions
