"""A part of a stream, and a stream with fewer attacks."""

import numpy as np
import pandas as pd
import pytest

import driftgate
from detector.errors import InputError
from detector.flows.batch import iso_time
from detector.flows.labels import LabelledFlows
from producers.altering.drift import Drift
from producers.altering.thinning import Thinning
from producers.parts import Part
from producers.playlist import Playlist, Selection


def joined(playlist):
    return LabelledFlows.join([each for each in playlist if isinstance(each, LabelledFlows)])


def ids(batch):
    return batch.flows.headers[["source", "row"]].tolist()


@pytest.fixture(scope="module")
def later(week):
    return Playlist([week], Selection(frozenset({3, 4})))


@pytest.fixture(scope="module")
def whole(later):
    return joined(later)


def part_of(week, text):
    return joined(Playlist([week], Selection(frozenset({3, 4}), part=Part(text))))


def test_thinning_keeps_that_share_of_attacks_and_every_other_flow_as_it_was(later, whole):
    thin = joined(later.thinned(0.2, seed=1))
    assert (thin.labels.codes > 0).sum() == pytest.approx((whole.labels.codes > 0).sum() * 0.2, rel=0.2)
    assert ids(thin[thin.labels.codes == 0]) == ids(whole[whole.labels.codes == 0])
    kept = set(ids(thin))
    same = whole[np.array([each in kept for each in ids(whole)])]
    assert np.array_equal(same.flows.values, thin.flows.values, equal_nan=True)
    assert ids(joined(later.thinned(1))) == ids(joined(later.thinned(0.2).thinned(None))) == ids(whole)


def test_thinning_goes_by_the_seed_and_the_id_and_not_by_batches(whole):
    thinning = Thinning(0.2, seed=1)
    pieces = [thinning.apply(whole[start : start + 97]) for start in range(0, len(whole), 97)]
    assert ids(LabelledFlows.join(pieces)) == ids(thinning.apply(whole))
    attacks = whole[whole.labels.codes > 0]
    kept = set(ids(thinning.apply(attacks)))
    assert len(kept & set(ids(Thinning(0.2, seed=2).apply(attacks)))) < 0.35 * len(kept)
    assert set(ids(Thinning(0.05, seed=1).apply(attacks))) < kept


def test_an_onset_counts_the_flows_that_are_kept(later):
    thin = joined(later.thinned(0.02).altered(Drift("one-direction", "50%")))
    assert ids(thin).index((thin.onset.source, thin.onset.row)) == (len(thin) + 1) // 2


@pytest.mark.parametrize("share", ["0", "-0.1", "2", "101%", "nan", "few"])
def test_a_share_that_is_none_is_refused(week, cli, share):
    assert "--keep-attacks takes a share" in cli("score", week, "--keep-attacks", share).refusal()


def test_flows_without_labels_cannot_be_thinned(week, tmp_path, cli):
    frame = pd.read_csv(week / "generated-friday.csv")
    frame.drop(columns=frame.filter(regex="(?i)label").columns).to_csv(tmp_path / "bare.csv", index=False)
    assert "needs labels" in cli("score", tmp_path / "bare.csv", "--keep-attacks", "0.5").refusal()
    with pytest.raises(InputError, match="needs labels"):
        Playlist([tmp_path / "bare.csv"]).thinned(0.5)


def test_two_parts_that_meet_hold_every_flow_once(week, whole):
    moment = iso_time(whole.flows.headers["time_us"][3600])
    for first, second in (("0-60%", "60-100%"), ("..3600", "60%.."), (f"..{moment}", f"{moment}..")):
        assert ids(part_of(week, first)) == ids(whole[:3600])
        assert ids(part_of(week, second)) == ids(whole[3600:])
    for text in ("10% - 12.5%", "10..12.5%", "600..750"):
        assert ids(part_of(week, text)) == ids(whole[600:750])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("60%", "takes shares"),
        ("0-160%", "takes shares"),
        ("thu..", "takes shares"),
        ("60-60%", "does not end after"),
        ("2099-01-01..", "no flows are left in --part"),
    ],
)
def test_a_part_that_holds_nothing_is_refused(week, cli, text, cause):
    assert cause in cli("hunt", week, "--part", text).refusal()


def test_a_file_without_a_clock_is_not_split_by_time(week, tmp_path):
    frame = pd.read_csv(week / "generated-friday.csv")
    frame.drop(columns=frame.filter(regex="(?i)^time").columns).to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(InputError, match="needs a clock"):
        driftgate.hunt(tmp_path / "bare.csv", part="2017-01-01..")


def test_the_command_and_the_api_choose_the_same_flows(week, stored_models, cli):
    flags = "--days", "fri", "--part", "10-90%", "--keep-attacks", "50%", "--drift-seed", "3"
    alerts = cli("score", week, "--models", stored_models, *flags).records()
    chosen = {"days": "fri", "part": "10-90%", "keep_attacks": 0.5}
    assert alerts == list(driftgate.score(week, stored_models, **chosen, drift_seed=3))
    assert alerts != list(driftgate.score(week, stored_models, **chosen))
