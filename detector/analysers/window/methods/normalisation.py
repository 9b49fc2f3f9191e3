"""A sensor's BatchNorm statistics, as its policy chooses them."""

from detector.analysers.window.memory import Memory
from detector.analysers.window.policies.interface import Evidence, Policy, StatefulPolicy
from detector.analysers.window.policies.registry import is_plugged, warning_if_trained
from detector.inference.scorer import Scorer
from detector.state.sections import Plain
from detector.windows.table import Windows


class Normalisation:
    def __init__(self, scorer: Scorer, policy: Policy) -> None:
        self.policy = policy
        self._scorer = scorer.private_copy() if is_plugged(policy) else scorer
        self._scaler = scorer.checkpoint.manifest.scaler
        self.statistics = self._scorer.trained_statistics
        self.anchor = self._scorer.trained_statistics
        self.policy_state: Plain | None = None

    def save(self) -> Plain:
        return {"statistics": self.statistics, "anchor_statistics": self.anchor, "policy_state": self.policy_state}

    def load(self, stored: Plain) -> None:
        self.statistics = stored["statistics"]
        self.anchor = stored.get("anchor_statistics", self.anchor)  # in the releases, it was always the trained one
        self.policy_state = stored["policy_state"]

    def reset(self) -> None:
        self.statistics = self._scorer.trained_statistics

    def move_anchor(self, warm_up: Memory) -> None:
        """With no windows, back to the training traffic."""
        self.anchor = self.policy.anchor(self._scorer, self._scaler.scale(warm_up.values, warm_up.own))

    def update(self, sample: Memory, block_windows: int, presumed_benign: Memory) -> None:
        scaled, benign = (self._scaler.scale(each.values, each.own) for each in (sample, presumed_benign))
        evidence = Evidence(self.statistics, scaled, block_windows, benign, self.anchor)
        with warning_if_trained(self._scorer, self.policy):
            self.statistics = self.policy.update(self._scorer, evidence)

    def preview(self, own_block: Windows) -> None:
        """For a policy that needs its own block: these windows are the next to be scored."""
        scaled = self._scaler.scale(own_block.flows.values[own_block.members()], own_block.flows.own)
        with warning_if_trained(self._scorer, self.policy):
            if not isinstance(self.policy, StatefulPolicy):
                self.statistics = self.policy.of_own_block(self._scorer, scaled)
            elif len(scaled) > 1 and self.statistics.size:  # else there is no variance, or no BatchNorm layer
                if self.policy_state is None:
                    self.policy_state = self.policy.start(self._scorer)
                self.statistics = self.policy.step(self._scorer, self.policy_state, scaled)
