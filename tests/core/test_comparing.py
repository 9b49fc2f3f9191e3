"""Workers are compared on the windows that both scored in one replay, and an onset belongs to its own replay."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from detector.flows.batch import Mark
from detector.flows.labels import Onset
from detector.measurement.comparison import Side, compare, with_first
from detector.measurement.join import LabelJoin
from detector.measurement.shared_windows import FIRST, OTHER, SharedWindows
from detector.pipeline.detector import Detector
from detector.settings import Settings
from detector.state.sections import Section
from detector.wire.labels import decode_labels, encode_labels
from detector.wire.scores import decode_scores, encode_scores
from tests.support.flows import END, stream, traffic
from tests.support.scored import SOURCE, labels_of, scores_of

WINDOWS = 2000
FLOWS = 4 * WINDOWS + 28
BENIGN = np.zeros(FLOWS)
QUIET = np.zeros(WINDOWS)
NOISY = np.where(np.arange(WINDOWS) % 10, 0, 2)


def saved_and_loaded(old, new):
    new.load(Section("any").decode(Section("any").encode(old.save())))
    return new


def in_batches(scores, size, **more):
    whole = scores_of(scores, **more)
    return [whole.part(start, start + size) for start in range(0, len(whole), size)]


def compared(shared):
    scores = shared.of("ema", "lab")
    return compare(Side(scores, FIRST, "anchored"), Side(scores, OTHER, "ema"))


def fed(*arrivals):
    """Each arrival is labels, or a worker and its batches. The state is saved and loaded after each."""
    shared = SharedWindows(["", "ema"])
    for each in arrivals:
        if isinstance(each, tuple):
            for batch in each[1]:
                shared.add_scores(batch, each[0])
        else:
            shared.add_labels(each)
        shared.forget_old()
        shared = saved_and_loaded(shared, SharedWindows(["", "ema"]))
    return shared


def test_a_worker_that_stopped_before_the_hard_part_is_not_credited_for_it():
    scores = np.append(QUIET[:1000], NOISY[1000:])
    for arrivals in permutations(
        [labels_of(BENIGN), ("", in_batches(scores, 300)), ("ema", in_batches(scores[:1000], 128))]
    ):
        found = compared(fed(*arrivals))
        assert found["windows"] == 1000 and found["better"] is None
        assert found["first"]["windows"] == found["other"]["windows"] and found["first"]["flows"]["count"] == 4028


@pytest.mark.parametrize("replays", [(11, 22), (0, 0)], ids=["named", "as the releases send them"])
def test_the_same_flows_played_twice_are_not_mixed_up(replays):
    earlier, later = replays
    ahead = "", in_batches(NOISY, 500, replay=earlier) + in_batches(QUIET, 500, replay=later)
    behind = "ema", in_batches(QUIET, 500, replay=earlier)
    shared = fed(labels_of(BENIGN), ahead, behind)
    found = compared(shared)
    assert (found["first"]["windows"]["false_alarm_rate"], found["better"]) == (0.1, "other")
    assert not shared.are_on_one_replay("ema", "lab")

    shared.add_scores(scores_of(NOISY[:1500], replay=later), "ema")
    found = compared(shared)
    assert (found["windows"], found["better"]) == (1500, "first") and shared.are_on_one_replay("ema", "lab")


def test_a_worker_that_joined_late_shares_windows_under_other_numbers():
    late = replace(scores_of(NOISY[500:], first_window=500), first_window=0)
    whole = replace(scores_of(NOISY), afresh=False)
    found = compared(fed(labels_of(BENIGN), ("", [whole]), ("ema", [late])))
    assert found["windows"] == 1500 and found["differences"]["false_alarm_rate"]["interval"] == [0, 0]


def test_a_worker_too_far_ahead_is_compared_on_its_latest_windows(monkeypatch):
    monkeypatch.setattr("detector.measurement.shared_windows._MOST_UNPAIRED", 700)
    assert compared(fed(labels_of(BENIGN), ("", [scores_of(QUIET)]), ("ema", [scores_of(QUIET)])))["windows"] == 700


def verdict(codes, first, other):
    join = LabelJoin()
    join.add_labels(labels_of(codes))
    join.add_scores(scores_of(first), "")
    join.add_scores(scores_of(other), "ema")
    return with_first(join.workers)["ema"]["lab"]


def attacks_at(*windows):
    """Labels, and the scores that flag just the attack windows."""
    codes = BENIGN.copy()
    for window in windows:
        codes[4 * window : 4 * window + 160] = 1
    return codes, 2.0 * (np.lib.stride_tricks.sliding_window_view(codes, 32)[::4].sum(axis=1) > 16)


def test_one_burst_of_false_alarms_decides_nothing_though_as_many_spread_out_do():
    burst = np.where((np.arange(WINDOWS) > 1050) & (np.arange(WINDOWS) <= 1090), 2, 0)
    spread = np.where(np.arange(WINDOWS) % 50, 0, 2)
    assert burst.sum() == spread.sum()
    assert [verdict(BENIGN, QUIET, each)["better"] for each in (burst, spread)] == [None, "first"]


def test_one_attack_found_decides_nothing_though_many_do():
    for windows, better in (([1020], None), (range(30, WINDOWS, 200), "other")):
        codes, perfect = attacks_at(*windows)
        assert verdict(codes, QUIET, perfect)["better"] == better
        assert verdict(codes, perfect, QUIET)["better"] == (better and "first")


def test_flagging_nothing_does_not_win_by_its_false_alarms():
    codes, perfect = attacks_at(1020)
    useful = np.maximum(perfect, NOISY)
    found = verdict(codes, useful, QUIET)
    assert found["differences"]["false_alarm_rate"]["interval"][1] < 0 and found["better"] is None
    assert verdict(codes, QUIET, useful)["better"] is None


def test_few_windows_or_other_windows_give_no_verdict():
    assert verdict(BENIGN, QUIET[:512], NOISY[:512])["better"] == "first"
    short = verdict(BENIGN, QUIET[:500], NOISY[:500])
    assert (short["stretches"], short["differences"], short["better"]) == (7, {}, None)
    assert verdict(BENIGN, QUIET, NOISY[:1900])["windows"] == 0


def onset_after(arrivals):
    join = LabelJoin(keep_windows=True)
    for each in arrivals:
        join.add_scores(each) if hasattr(each, "spans") else join.add_labels(decode_labels(encode_labels(each)))
    recovery = join.log.recovery("", [], 0.005)
    reached = saved_and_loaded(join, LabelJoin()).onsets.reached("", "lab")
    assert (reached and reached[1]) == (recovery["lab"]["onset_window"] if recovery else None)
    return reached and reached[1]


@pytest.mark.parametrize("replays", [(11, 22), (0, 0)], ids=["named", "as the releases send them"])
@pytest.mark.parametrize(("rows", "window"), [((431, None), None), ((None, 431), 100), ((431, 832), 201)])
def test_only_the_latest_replay_says_whether_traffic_is_altered_in_any_order_of_arrival(replays, rows, window):
    labels = [
        labels_of(BENIGN, row and Onset("sampling", SOURCE, row, replay))
        for row, replay in zip(rows, replays, strict=True)
    ]
    scores = [scores_of(QUIET[:300], replay=replay) for replay in replays]
    for order in set(permutations("llss")):
        topics = {"l": iter(labels), "s": iter(scores)}
        assert onset_after(next(topics[each]) for each in order) == window, order


def test_a_worker_that_is_behind_keeps_the_onset_of_its_own_replay():
    altered = labels_of(BENIGN, Onset("sampling", SOURCE, 431, 11))
    assert onset_after([altered, labels_of(BENIGN), scores_of(QUIET, replay=11)]) == 100
    assert onset_after([altered, scores_of(QUIET, replay=7)]) is None


def test_a_worker_that_is_met_in_mid_replay_has_that_replays_onset():
    altered = labels_of(BENIGN, Onset("sampling", SOURCE, 431, 11))
    join = LabelJoin()
    join.add_labels(altered)
    join.add_scores(replace(scores_of(QUIET, replay=11), afresh=False), "")
    assert join.onsets.reached("", "lab") == (altered.onset, 100)


def test_other_rows_and_the_same_row_of_another_file_leave_an_onset_standing():
    altered = labels_of(BENIGN, Onset("sampling", SOURCE, 431, 0))
    next_file = replace(labels_of(BENIGN), sources=np.full(FLOWS, b"next"))
    assert onset_after([altered, labels_of(BENIGN[:400]), next_file, scores_of(QUIET)]) == 100


def test_scores_name_their_policy_and_replay_also_after_a_restore(scorer):
    flows = stream(traffic(400))
    detector = Detector(scorer, Settings(adapt="ema"))
    detector.process([Mark("lab", "start", 77), flows[:200]])
    restored = Detector(scorer, Settings(adapt="ema"))
    restored.restore(detector.snapshot())
    [sent] = encode_scores(restored.process([flows[200:], END]).scores[0])
    assert (decode_scores(sent).method, decode_scores(sent).replay) == ("ema", 77)
