"""How a detector scores, apart from its model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from detector.errors import InputError
from detector.flows.home import Home
from detector.windows.table import Key

Precision = Literal["auto", "float32", "plain"]
DEFAULT_POLICY = "anchored"
DEFAULT_METHOD = "adaptive"
DEFAULT_BUDGET = 0.005


@dataclass(frozen=True)
class Settings:
    adapt: str = DEFAULT_POLICY
    """The BatchNorm policy."""
    key: Key | None = None
    """What windows are cut by. None takes the key that the first model was trained with."""
    threshold: float | None = None
    """Fixes the classifier's threshold, as a probability."""
    false_alarm_budget: float = DEFAULT_BUDGET
    """The share of benign windows that may be flagged, by both scores together."""
    novelty: bool = True
    twin: bool = False
    """Also score every window with adaptation off, to measure what adaptation adds."""
    feedback: bool = False
    """Let labels recalibrate the detector."""
    suppress: str | Path | None = None
    """A file of suppression rules."""
    precision: Precision = "auto"
    """`auto` takes half precision where that pays; `plain` runs the network as it was written."""
    follow_changes: bool | None = None
    """Learn a sensor again after a benign change. None means yes, unless `adapt` is off."""
    static: bool = False
    """Also score every window with nothing adapting: the trained statistics, baseline and thresholds."""
    behaviour: bool = False
    """Also run the behaviour analysers, those of plug-ins included."""
    home: Sequence[str] = ()
    """Our networks. Given any, the window detector also passes over the internet's noise and multicast chatter."""
    method: str = DEFAULT_METHOD
    """What scores windows and learns from them. `adapt` and `follow_changes` are settings of the default one."""
    also_by: Sequence[Key] = ()
    """More keys to cut windows by, beside `key`. Each raises alerts, but only `key` is measured."""
    tune: Sequence[str] = ()
    """Changes to the behaviour rules' settings, such as `beacon.calls=100`."""
    indicators: Sequence[str | Path] = ()
    """Files of hostile addresses, networks and domains, for the behaviour analysers."""

    def __post_init__(self) -> None:
        if self.home:
            written = [self.home] if isinstance(self.home, str) else self.home
            object.__setattr__(self, "home", tuple(Home(written).written))
        lists = [self.indicators] if isinstance(self.indicators, str | Path) else self.indicators or ()
        object.__setattr__(self, "indicators", tuple(map(str, lists)))
        object.__setattr__(self, "tune", (self.tune,) if isinstance(self.tune, str) else tuple(self.tune))
        if self.key not in (None, "sensor", "src", "dst"):
            raise InputError(f"--key takes sensor, src or dst, not {self.key!r}")
        also_by = [self.also_by] if isinstance(self.also_by, str) else self.also_by
        object.__setattr__(self, "also_by", tuple(dict.fromkeys(also_by)))
        if unknown := [each for each in self.also_by if each not in get_args(Key)]:
            raise InputError(f"--also-by takes sensor, src or dst, not {unknown[0]!r}")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold is a probability between 0 and 1, not {self.threshold}")
        if not 0 < self.false_alarm_budget <= 0.5:
            raise InputError(f"--false-alarm-budget is a share above 0 and up to 0.5, not {self.false_alarm_budget}")

    def with_key(self, default: Key) -> "Settings":
        return replace(self, key=self.key or default)

    @property
    def follows_changes(self) -> bool:
        return self.adapt != "off" if self.follow_changes is None else self.follow_changes

    @property
    def adaptation(self) -> str:
        """As alerts and scores name it: the policy, or a method that is not the default."""
        return self.adapt if self.method == DEFAULT_METHOD else self.method

    @property
    def budget_per_score(self) -> float:
        return self.false_alarm_budget / (2 if self.novelty and self.threshold is None else 1)
