"""A sensor's drift events along its stream, thinned to a bounded number. Turns and changes of state always stay."""

import msgspec

from detector.analysers.drift_events import DriftEvent, Feature, State, Turn

_MOST_POINTS = 400
_SHOWN_FEATURES = 5


class DriftPoint(msgspec.Struct, frozen=True):
    windows: int
    timestamp: str
    distance: float
    state: State
    change: Turn | None
    is_news: bool
    features: list[Feature]
    """Only with news: those that changed, or else those furthest from the training traffic."""


def extended(history: list[DriftPoint], event: DriftEvent) -> list[DriftPoint]:
    """An event from earlier in the stream means that it began again, or that the worker repeated itself."""
    if event.ended:
        return history
    history = [point for point in history if point.windows < event.windows]
    is_news = bool(event.change) or not history or history[-1].state != event.state
    features = (event.changed or event.moved)[:_SHOWN_FEATURES] if is_news else []
    history.append(
        DriftPoint(event.windows, event.timestamp, event.distance, event.state, event.change, is_news, features)
    )
    if len(history) <= _MOST_POINTS:
        return history
    thinned = [point for place, point in enumerate(history) if point.is_news or place % 2 == 0]
    return thinned[-_MOST_POINTS * 3 // 4 :]
