"""Catches an attack that ramps up slowly and stays a minority, which no single window shows.

Three things must hold together, for a thousand flows: one service has far more than its share, most of its flows are
copies of one another, and such flows were rare when the sensor was learned. A new service is varied, and a shift in the
mix of services brings flows that were common before, so neither counts.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from detector.analysers.window.following.services import ServiceMix, ports_of
from detector.analysers.window.memory import Memory
from detector.analysers.window.methods.gaussian import clipped, likeness
from detector.analysers.window.methods.interface import Stretch
from detector.analysers.window.methods.sensor_model import SensorModel
from detector.flows.own_features import Own
from detector.state.sections import Plain
from detector.tuning import TUNING
from detector.windows.table import STRIDE, WINDOW

_DISJOINT_EVERY = WINDOW // STRIDE
_MOST_TESTS_PER_BLOCK = 32  # so that a busy sensor spends little on them
_COMPARED_FLOWS = 512  # enough to resolve a kind that has 1% of the flows


@dataclass(frozen=True)
class Crowd:
    mix: ServiceMix
    service: int
    """Its place in the mix."""
    usual_share: float

    def scores(self, window_ports: np.ndarray) -> np.ndarray:
        """Above 1 where the service has half of the excess that it took to find the crowd."""
        excess = self.mix.shares(window_ports)[:, self.service] - self.usual_share
        return 2 * excess / TUNING.crowd_excess


class CrowdWatch:
    def __init__(self) -> None:
        self.crowd: Crowd | None = None
        self._recent = Memory.empty()
        self._were_flagged = np.zeros(0, bool)

    def score(self, model: SensorModel, mix: ServiceMix, stretch: Stretch, is_flagged: np.ndarray) -> np.ndarray:
        """For each window, above 1 if it holds a lasting crowd's flows, and otherwise -inf."""
        windows = stretch.windows
        first_window = stretch.first_window
        scores = np.full(len(windows), -np.inf, np.float32)
        tests_every = max(stretch.block_windows // _MOST_TESTS_PER_BLOCK, TUNING.crowd_test_every)
        tests_after = range(tests_every - first_window % tests_every, len(windows) + 1, tests_every)
        for start, stop in pairwise(sorted({0, *tests_after, len(windows)})):
            chosen = np.arange(start, stop)
            if self.crowd:
                by_crowd = self.crowd.scores(ports_of(windows, chosen))
                scores[chosen] = np.where(by_crowd > 1, by_crowd, -np.inf)
            disjoint = chosen[(chosen + first_window) % _DISJOINT_EVERY == 0][-TUNING.crowd_windows :]
            self._recent = (self._recent + Memory.of(windows, disjoint))[-TUNING.crowd_windows :]
            self._were_flagged = np.append(self._were_flagged, is_flagged[disjoint])[-TUNING.crowd_windows :]
            if stop in tests_after and not self._has_lasted():
                self.crowd = self._find(model, mix.with_others_together)  # a scan sprays all other ports
        return scores

    def save(self) -> Plain:
        crowd = self.crowd and {
            "mix": self.crowd.mix.save(),
            "service": self.crowd.service,
            "usual_share": self.crowd.usual_share,
        }
        return {"recent": self._recent.save(), "were_flagged": self._were_flagged, "crowd": crowd}

    def load(self, stored: Plain) -> None:
        self._recent = Memory.load(stored["recent"])
        self._were_flagged = stored["were_flagged"]
        if crowd := stored["crowd"]:
            self.crowd = Crowd(ServiceMix.load(crowd["mix"]), crowd["service"], crowd["usual_share"])

    def _has_lasted(self) -> bool:
        latest = self._recent[-TUNING.crowd_windows // 4 :]
        return bool(self.crowd and np.median(self.crowd.scores(latest.ports())) > 1)

    def _find(self, model: SensorModel, mix: ServiceMix) -> Crowd | None:
        recent = self._recent
        if len(recent) < TUNING.crowd_windows or len(model.memory.warm_up) < TUNING.fewest_warm_up_windows:
            return None
        if self._were_flagged.mean() > TUNING.crowd_unseen_share:
            return None
        usual_shares = mix.shares(model.memory.warm_up.ports()).mean(axis=0)
        excess = np.quantile(mix.shares(recent.ports()), TUNING.crowd_lasting_quantile, axis=0) - usual_shares
        service = int(excess.argmax())
        if excess[service] < TUNING.crowd_excess:
            return None
        # After a change the anchor is too young to say what is unusual, and may hold the start of the ramp.
        if not model.memory.has_changed:
            unusualness = model.calibration.anchor.unusualness(model.read(recent))
            if np.median(unusualness) < TUNING.crowd_unusualness:
                return None
        crowding = _scaled_sample(model, recent.values[mix.classes(recent.ports()) == service], recent.own)
        now = likeness(crowding, _scaled_sample(model, recent.values, recent.own)).mean(axis=1)
        warm_up = model.memory.warm_up
        before = likeness(crowding, _scaled_sample(model, warm_up.values, warm_up.own)).mean(axis=1)
        is_copy = (now > TUNING.crowd_kind_share) & (now > TUNING.crowd_growth * before)
        return Crowd(mix, service, float(usual_shares[service])) if is_copy.mean() > 0.5 else None


def _scaled_sample(model: SensorModel, values: np.ndarray, own: Own) -> np.ndarray:
    flows = values.reshape(-1, values.shape[-1])
    scaler = model.setup.scorer.checkpoint.manifest.baseline_scaler
    return clipped(scaler.scale(flows[:: len(flows) // _COMPARED_FLOWS + 1], own))[:, model.setup.used]
