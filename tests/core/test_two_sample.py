"""The test for a change, on generated flows of three services."""

import numpy as np
import pytest

from detector.analysers.window.following.two_sample import ServiceQuantiles
from detector.analysers.window.memory import Memory
from detector.flows.vocabulary import COLUMN, FEATURES, PORT


def windows(count, seed):
    """Each feature is 0 in a tenth of the flows, and otherwise spread widely."""
    draw = np.random.default_rng(seed)
    shape = (count, 32, len(FEATURES))
    values = (draw.lognormal(5, 1, shape) * (draw.random(shape) > 0.1)).astype(np.float32)
    values[:, :, COLUMN[PORT]] = draw.choice([53, 80, 443], shape[:2])
    return Memory(values, np.full(count, 32), np.arange(count * 32, dtype=np.uint64).reshape(-1, 32))


def departures(features=0, ports=(53, 80, 443), factor=0.0, share=1.0):
    recent = windows(5, seed=1)
    is_moved = np.isin(recent.ports(), ports) & (np.random.default_rng(2).random((5, 32)) < share)
    recent.values[is_moved, :features] *= factor
    return ServiceQuantiles.fit(windows(64, seed=0)).departures_of(recent)


@pytest.mark.parametrize(
    "change",
    [{"factor": 0}, {"factor": 1000, "share": 0.45}, {"ports": (80, 443)}],
    ids=["a collapse within the old range", "some flows far out", "two services of three"],
)
def test_it_notices_and_names(change):
    found = departures(6, **change)
    assert found.show_a_change() and np.flatnonzero(found.breadth()).tolist() == list(range(6))


@pytest.mark.parametrize(
    "change",
    [{"features": 0}, {"features": 40, "ports": (80,)}, {"features": 2}, {"features": 40, "factor": 1.5}],
    ids=["nothing", "one service", "two features", "a small shift"],
)
def test_it_lets_pass(change):
    assert not departures(**change).show_a_change()


def test_a_change_has_gone_only_when_its_features_are_back():
    signature = departures(6).signature()
    assert departures(0).are_free_of(signature) and not departures(6, share=0.6).are_free_of(signature)


def test_each_service_is_compared_with_its_own_past():
    benign, recent = windows(64, seed=0), windows(5, seed=1)
    for each in (benign, recent):
        each.values[each.ports() == 53, :10] *= 1000
    assert np.nanmax(ServiceQuantiles.fit(benign).departures_of(recent).evidence) < 0.3


def test_a_feature_that_moved_in_one_service_alone_is_no_part_of_a_signature():
    assert not departures(10, ports=(80,)).signature().any()


def test_a_change_has_not_gone_just_because_its_services_are_silent():
    signature = departures(10).signature()
    recent = windows(5, seed=1)
    recent.values[:, :, COLUMN[PORT]] = 53
    assert not ServiceQuantiles.fit(windows(64, seed=0)).departures_of(recent).are_free_of(signature)
