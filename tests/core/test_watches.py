"""What the watches for trickles and for changes take for evidence. All flows are generated, and no network runs."""

from types import SimpleNamespace

import numpy as np
import pytest

from detector.analysers.window.batch import WindowBatch
from detector.analysers.window.following.changes import ChangeWatch
from detector.analysers.window.following.services import ServiceMix
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.benign_memory import BenignMemory
from detector.analysers.window.methods.interface import Stretch
from detector.analysers.window.methods.trickle import TrickleWatch
from detector.analysers.window.windower import Windower
from detector.flows.event_time import EventClock
from detector.flows.vocabulary import COLUMN
from detector.settings import Settings
from producers.generated import HTTP_FLOOD
from tests.support.flows import stream, traffic


def windows_of(*parts):
    return Windower("lab", "sensor").push(EventClock.of("lab").read(stream(*parts)))


def trickling(flows=2000, every=8, spread=0.0, stop=None, flagged_windows=0.0, **settings):
    """Which windows are in a trickle, when every so many flows up to `stop` are flagged."""
    windows = windows_of(traffic(flows))
    rows = np.arange(flows)
    is_flagged = (rows % every == 0) & (rows < (stop or flows))
    sizes = 500 * np.random.default_rng(0).lognormal(0, spread, is_flagged.sum())
    windows.flows.values[is_flagged, COLUMN["byte_count_fwd"]] = sizes
    batch = WindowBatch.of(windows, scaler=None)

    class Scores(list):
        of_flows = 2.0 * is_flagged[batch.members]
        final = np.full(len(batch), flagged_windows)

    return TrickleWatch(Settings(**settings)).score(Scores(Scores.final), batch, np.zeros(0)) > 1


def test_copies_that_last_are_a_trickle():
    is_on = trickling(spread=0.03)
    assert is_on[260:].all() and not is_on[:192].any()


@pytest.mark.parametrize(
    "near_miss",
    [{"spread": 1.5}, {"stop": 600}, {"every": 25}, {"flagged_windows": 2.0}, {"false_alarm_budget": 0.02}],
    ids=["a new service's varied flows", "a burst", "too few", "alerted on already", "within a wider budget"],
)
def test_these_are_no_trickle(near_miss):
    assert not trickling(**near_miss).any()


def test_a_trickle_ends_after_its_flows_and_by_host_with_them():
    by_sensor, by_host = (trickling(stop=1400, key=key) for key in ("sensor", "src"))
    assert by_sensor[370] and not by_host[370] and by_host[330] and not by_sensor[-1]


def count_tests(*parts):
    """How often the watch asks its test about these flows."""
    asked = []
    watch = ChangeWatch(SimpleNamespace(turn=lambda *memories: asked.append(1)))
    usual = windows_of(traffic(2000))
    watch.mix = ServiceMix.fit(Memory.of(usual, np.arange(len(usual))))
    windows = windows_of(*parts)
    watch.watch(SimpleNamespace(memory=BenignMemory()), Stretch(windows, 0, 2048), np.ones(len(windows), bool))
    return len(asked)


def test_the_lulls_of_a_flood_are_no_evidence_of_a_change():
    flood = traffic(300, HTTP_FLOOD)
    lulls = [traffic(200, seed=seed) for seed in range(5)]
    assert count_tests(*(part for lull in lulls for part in (flood, lull))) == 0
    assert count_tests(flood, *lulls) > 5
