"""The published anomaly detectors, as methods. All traffic here is generated."""

from dataclasses import replace

import numpy as np
import pytest

from detector.analysers.window.methods.peers import PEERS, KitNet
from detector.errors import InputError
from detector.flows.batch import LARGEST_VALUE
from detector.inference.scorer import Scorer
from detector.pipeline.detector import Detector
from detector.settings import Settings
from producers.generated import SCAN
from tests.support.flows import END, assert_same, flagged, in_pieces, stream, traffic


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_still_flags_a_long_scan_at_its_end_whatever_the_batches_and_restores(scorer, peer):
    flows = stream(traffic(1000), traffic(3000, SCAN, 1))
    output = Detector(scorer, Settings(method=peer)).process([flows, END])
    assert flagged(output)[:240].mean() < 0.1 and flagged(output)[-200:].mean() > 0.9
    assert_same(in_pieces(scorer, Settings(method=peer), flows, {33: False, 700: False, 1500: True}), output)


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_passes_over_absent_features_and_takes_huge_values(scorer, peer):
    flows = stream(traffic(1000))
    flows.column("byte_count_bwd")[:] = np.nan
    flows.column("byte_count_fwd")[900:] = LARGEST_VALUE
    output = Detector(scorer, Settings(method=peer)).process([flows, END])
    assert flagged(output)[:200].mean() < 0.1
    assert all(np.isfinite(batch.scores["adapted"]).all() for batch in output.scores)


def test_a_peer_is_refused_without_its_library_or_benign_windows(scorer, monkeypatch):
    bare = Scorer(replace(scorer.checkpoint, sample=b""), "cpu")
    with pytest.raises(InputError, match="kept 0 of the 200 needed"):
        Detector(bare, Settings(method="kitnet")).process([stream(traffic(100))])
    monkeypatch.setattr(KitNet, "library", "not_installed")
    with pytest.raises(InputError, match="kitnet needs the experiments extra"):
        Detector(scorer, Settings(method="kitnet"))
