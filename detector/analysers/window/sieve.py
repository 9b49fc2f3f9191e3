"""What the window detector is shown, and how far its findings reach beside those of the behaviour analysers."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from detector.analysers.finding import Finding
from detector.flows.batch import FlowBatch
from detector.flows.home import Home
from detector.kinds import UNUSUAL
from detector.names.named import NamedFlows
from detector.settings import Settings
from detector.suppression.rules import Rules
from detector.tuning import TUNING

NOISE = "the internet's background noise, and multicast chatter"


class WindowSieve:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._home = Home(settings.home)

    def kept(self, timed: NamedFlows, rules: Rules, suppressed: Counter[str]) -> NamedFlows:
        is_kept = self.is_kept(timed.flows, rules, suppressed, [UNUSUAL] if rules.names_kinds else [], timed.names)
        return timed if is_kept.all() else timed[is_kept]

    def is_kept(
        self,
        flows: FlowBatch,
        rules: Rules,
        suppressed: Counter[str],
        kinds: Sequence[str],
        names: np.ndarray | None = None,
    ) -> np.ndarray:
        """Not noise, and not hidden by the rules for these kinds. The empty kind is that of rules that name none."""
        is_kept = np.ones(len(flows), bool)
        if self._settings.home:
            is_kept = ~self._home.is_noise(flows)
            suppressed += Counter({NOISE: int((~is_kept).sum())})
        for kind in kinds:
            own_names = None if names is None else names[is_kept]
            is_kept[is_kept] = rules.kept(flows.headers_at(is_kept), suppressed, self._home, kind, own_names)
        return is_kept

    def in_context(self, finding: Finding) -> Finding:
        settings = self._settings
        if settings.home and finding.selector:
            selector = msgspec.structs.replace(finding.selector, without="noise", home=self._home.written)
            finding = msgspec.structs.replace(finding, selector=selector)
        # Real networks do something new every hour, so a host's findings of novelty alone are gathered widely.
        if settings.behaviour and finding.window and not finding.window.classifier:
            finding = msgspec.structs.replace(finding, reach_s=TUNING.novelty_reach_s)
        return finding
