"""Training in episodes, on generated traffic."""

from dataclasses import replace

import numpy as np
import pytest

import driftgate
from detector.errors import InputError
from detector.models.folder import ModelFolder
from tests.support.flows import read
from training.episodes.episodes import Episodes
from training.episodes.flow_pool import FlowPool, families_of
from training.fitting.corpus import gather
from training.fitting.scaling import fit_context_scaler, measurements_in


@pytest.fixture(scope="module")
def corpus(week):
    flows = read(week, "mon-wed")
    return gather([flows], "sensor", len(flows))


@pytest.fixture(scope="module")
def pool(corpus):
    scaler = fit_context_scaler(corpus.values, corpus.flow_rows(), measurements_in(corpus.values, ()), ())
    return FlowPool.of(corpus, scaler, families_of(corpus, ()))


def test_half_of_an_episodes_windows_hold_from_one_intruder_to_all(pool):
    episodes = Episodes(pool, seed=0)
    drawn = [episodes.next() for _ in range(60)]
    counts = np.stack([each.is_intruder.sum(axis=1) for each in drawn])
    assert (counts > 0).mean() == 0.5 and {1, 32} <= set(counts.ravel())
    assert all(np.isfinite(each.judged).all() and each.is_intruder[each.families > 0].all() for each in drawn)
    assert set(np.concatenate([each.families.ravel() for each in drawn])) == {0, *pool.attacks}
    assert 0 < sum(each.is_stale for each in drawn) < 20


def test_a_sensor_with_short_windows_gets_short_windows_in_its_episodes(pool):
    episode = Episodes(replace(pool, lengths=np.array([3])), seed=0).next()
    assert np.array_equal(episode.judged[:, :3], episode.judged[:, 3:6])
    assert np.array_equal(episode.is_intruder[:, :3], episode.is_intruder[:, 3:6])


def test_a_parents_families_keep_their_places_and_the_rarest_share_the_last(corpus):
    many = replace(corpus, codes=np.repeat(np.arange(21), np.arange(1, 22)), families=tuple("abcdefghijklmnopqrst"))
    assert families_of(many, ("a", "z")) == ("a", "z", *"tsrqponmlkji", "other attacks")


def test_the_same_seed_gives_the_same_weights(week, tmp_path):
    for seed in (1, 1, 2):
        driftgate.train(week, tmp_path, days="tue", epochs=1, seed=seed)
    first, again, other = (ModelFolder(tmp_path).load(version).manifest for version in (1, 2, 3))
    assert first.network == "set-net" and first.weights_sha256 == again.weights_sha256 != other.weights_sha256


def test_a_baseline_has_the_network_and_knows_no_attack(week, tmp_path):
    driftgate.train_baseline(week, tmp_path, days="tue", epochs=1)
    manifest = ModelFolder(tmp_path).load().manifest
    assert (manifest.network, manifest.families, manifest.is_baseline) == ("set-net", (), True)
    with pytest.raises(InputError, match="a baseline has no classifier"):
        driftgate.train(week, tmp_path, days="tue", parent=tmp_path)


def test_a_recipe_that_it_cannot_take_means_h_net_unless_it_was_asked_for(week, tmp_path):
    driftgate.train(week, tmp_path, days="mon-wed", epochs=1, scaler="robust")
    assert ModelFolder(tmp_path).load().manifest.network == "h-net"
    with pytest.raises(InputError, match="leave --recipe and --scaler out"):
        driftgate.train(week, tmp_path, days="tue", model="set-net", recipe="mixed")
    with pytest.raises(InputError, match="is for set-net"):
        driftgate.train(week, tmp_path, days="tue", model="h-net", recipe="episodes")
