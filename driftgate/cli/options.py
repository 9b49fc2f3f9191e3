"""Options that several commands share. A group is a function from its options to one checked value."""

import functools
import inspect
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Argument, Option

from detector.errors import InputError
from driftgate.api import read_options
from driftgate.brokers.connection import Connection, connection_to
from driftgate.views.terminal import say

if TYPE_CHECKING:
    from detector.settings import Settings
    from producers.altering.drift import Drift
    from producers.altering.thinning import Thinning
    from producers.playlist import Selection

PATHS_HELP = "Files, folders or archives of flows, or packet captures; - is standard input."
Paths = Annotated[list[str], Argument(metavar="PATH", help=PATHS_HELP)]
Models = Annotated[Path, Option("--models", metavar="DIR", help="The model folder.")]
DEFAULT_MODELS = Path("models")
OptionalModels = Annotated[
    Path | None,
    Option(
        "--models", metavar="DIR", help="The model folder: ./models, or with none there, behaviour analysers alone."
    ),
]
Budget = Annotated[
    int | None, Option(min=0, metavar="N", help="Keep only each day's N most serious in the queue; the rest are low.")
]
StateFolder = Annotated[
    Path | None,
    Option(
        "--state-dir", metavar="DIR", help="Where to save state for a restart; ~/.local/state/driftgate by default."
    ),
]
Last = Annotated[
    str | None, Option(metavar="24h", help="With --flows-topic, only what was written in the last 90m, 24h or 7d.")
]
Since = Annotated[str | None, Option(metavar="TIME", help="Only from this event time: ISO 8601, or a span such as 7d.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Only before this event time.")]
HistoryFolder = Annotated[
    Path | None, Option("--history", metavar="DIR", help="Read flows from what `history` records, not from the topic.")
]
PagePort = Annotated[
    int | None, Option(min=0, max=65535, help="The page's port. By default 8470, or any if that is taken.")
]
Listen = Annotated[
    str, Option("--listen", metavar="ADDRESS", help="Where the page is. Any but loopback needs --token.")
]
Token = Annotated[
    str | None, Option(help="A secret that visitors must show: 16 to 200 letters, digits, dots, dashes or underscores.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Version = Annotated[int | None, Option("--model-version", help="Use this version, not the one that serves.")]
WorkerName = Annotated[str, Option("--name", help="A worker name, for its own group, state and output topics.")]
Partitions = Annotated[int, Option(min=1, max=10_000, help="Partitions for topics that do not exist yet.")]
KeyName = Literal["sensor", "src", "dst"]


def _in(panel: str) -> Callable[..., Any]:
    return functools.partial(Option, rich_help_panel=panel)


_input = _in("Reading")
_altering = _in("Altered traffic")
_scoring = _in("Detection")
_kafka = _in("Kafka")
_workers = _in("As the workers have them")
CHANGES = "one-direction, header-bytes, sampling, short-timeout, slow-links or new-service"
DriftAt = Annotated[
    str, _altering(metavar="ONSET", help="A number of flows, a share of them, a weekday or an ISO 8601 time.")
]
DriftShape = Annotated[
    Literal["sudden", "gradual", "recurring"], _altering(metavar="SHAPE", help="sudden, gradual or recurring.")
]
DriftSpan = Annotated[
    int, _altering(metavar="FLOWS", help="What a gradual change takes, or how long a recurring one stays on and off.")
]
KeepAttacks = Annotated[
    str | None,
    _altering(metavar="SHARE", help="Keep only this share of the labelled attack flows: 0.02 or 2%."),
]
WindowScoresFile = Annotated[
    Path | None, Option("--scores", metavar="FILE.parquet", help="Write one row for each window, with its scores.")
]
Suppress = Annotated[Path | None, _scoring(metavar="FILE", help="TOML rules for flows that are to be left out.")]
HomeNetworks = Annotated[
    list[str] | None,
    _scoring("--home", metavar="CIDR", help="A network of ours, or the word private. Repeat for more."),
]
FlowsTopic = Annotated[
    str, _kafka("--flows-topic", metavar="NAME", help="A topic that a sensor or collector fills, not PREFIX.flows.")
]
ColumnsFile = Annotated[
    Path | None, _input("--columns", metavar="FILE.toml", help="Your own column names, units and benign label.")
]


def reading(
    days: Annotated[str | None, _input(help="Only these weekdays, such as mon,tue,wed or thu-fri.")] = None,
    part: Annotated[
        str | None,
        _input(metavar="RANGE", help="Only this part of each sensor's flows: 0-60%, ..TIME or TIME..TIME."),
    ] = None,
    sensor: Annotated[str | None, _input(help="Play all PATHs in the order given, as this one sensor.")] = None,
    shards: Annotated[int, _input(help="Split each sensor by host into this many.")] = 1,
    shard_by: Annotated[Literal["src", "dst"], _input(help="The address that --shards goes by.")] = "src",
    date_order: Annotated[Literal["dmy", "mdy"] | None, _input(help="How to read a date such as 01/02/2024.")] = None,
    attempted_is_attack: Annotated[
        bool, _input("--attempted-is-attack", help="Count flows labelled Attempted as attacks.")
    ] = False,
    columns: ColumnsFile = None,
) -> "Selection":
    from producers.parts import Part
    from producers.playlist import Selection
    from producers.reading.synthetic_clock import parse_days

    chosen = None if days is None else parse_days(days)
    options = replace(read_options(columns), attempted_is_attack=attempted_is_attack, date_order=date_order)
    if shards > 1:
        split = "a flood or guessing from many sources" if shard_by == "src" else "a scan of many hosts"
        other = "dst" if shard_by == "src" else "src"
        say(f"Each shard is judged alone, so {split} is split. A second run with --shard-by {other} sees it whole.")
    return Selection(chosen, sensor, shards, shard_by, options, part=None if part is None else Part(part))


@dataclass(frozen=True)
class Altering:
    drift: "Drift | None"
    thinning: "Thinning | None"

    def __bool__(self) -> bool:
        return bool(self.drift or self.thinning)

    def __str__(self) -> str:
        told = [f"{self.drift.name}, {self.drift.shape}, from {self.drift.onset}"] if self.drift else []
        told += [f"{self.thinning.share * 100:g}% of the attack flows kept"] if self.thinning else []
        return "; ".join(told)

    def over(self, selection: "Selection") -> "Selection":
        return replace(selection, drift=self.drift, thinning=self.thinning)


def altering(
    drift: Annotated[
        str | None, _altering(metavar="NAME", help=f"Lay a benign change over all flows: {CHANGES}.")
    ] = None,
    drift_at: DriftAt = "50%",
    drift_shape: DriftShape = "sudden",
    drift_span: DriftSpan = 4000,
    drift_seed: Annotated[int, _altering(help="The same seed alters the same way, and keeps the same attacks.")] = 0,
    keep_attacks: KeepAttacks = None,
) -> Altering:
    from producers.altering.drift import Drift
    from producers.altering.thinning import Thinning, parse_share

    change = Altering(
        None if drift is None else Drift(drift.lower(), drift_at, drift_shape, drift_span, drift_seed),
        None if keep_attacks is None else Thinning(parse_share(keep_attacks), drift_seed),
    )
    if change:
        say(f"This traffic is altered: {change}.")
    return change


AlsoBy = Annotated[
    list[str] | None,
    _scoring("--also-by", metavar="BY", help="Also cut windows by sensor, src or dst, and alert on those. Repeatable."),
]


def detection(
    adapt: Annotated[
        str,
        _scoring(
            metavar="POLICY", help="BatchNorm adaptation: anchored, ema, batch, tent, eata, sar, note, rotta or off."
        ),
    ] = "anchored",
    key: Annotated[
        KeyName | None,
        _scoring("--key", metavar="BY", help="Cut windows by sensor, src or dst, not by the model's own key."),
    ] = None,
    threshold: Annotated[float | None, _scoring(help="Fix the classifier's threshold at this probability.")] = None,
    false_alarm_budget: Annotated[float, _scoring(help="The share of benign windows that may be flagged.")] = 0.005,
    novelty: Annotated[bool, _scoring(help="Also flag windows that are unlike benign traffic.")] = True,
    suppress: Suppress = None,
    precision: Annotated[
        Literal["auto", "float32", "plain"],
        _scoring(metavar="MODE", help="auto takes half precision where that pays, float32 never; plain tunes nothing."),
    ] = "auto",
    follow_changes: Annotated[
        bool | None, _scoring(help="Learn a sensor again after a benign change. It is on, except with --adapt off.")
    ] = None,
    static: Annotated[bool, _scoring("--static", help="Also score a track in which nothing adapts.")] = False,
    behaviour: Annotated[bool, _scoring("--behaviour", help="Also run the behaviour analysers.")] = False,
    home: HomeNetworks = None,
    method: Annotated[
        str, _scoring(metavar="NAME", help="The window method: adaptive, a peer such as kitnet, or a plug-in's.")
    ] = "adaptive",
    also_by: AlsoBy = None,
    indicators: Annotated[
        list[Path] | None,
        _scoring(metavar="FILE", help="A list of hostile addresses, networks and domains. Repeatable."),
    ] = None,
    tune: Annotated[
        list[str] | None,
        _scoring("--tune", metavar="CHANGE", help="Change a behaviour rule, as in beacon.calls=100. Repeatable."),
    ] = None,
) -> "Settings":
    from detector.settings import DEFAULT_METHOD, DEFAULT_POLICY, Settings

    if tune:
        from detector.analysers.registry import check_tuning

        check_tuning(tune)
    if method.lower() != DEFAULT_METHOD:
        from detector.analysers.window.methods.registry import method_named  # imports PyTorch

        method_named(method.lower())
    if adapt.lower() != DEFAULT_POLICY:
        from detector.analysers.window.policies.registry import policy_named  # imports PyTorch

        policy_named(adapt.lower())
    return Settings(
        adapt=adapt.lower(),
        key=key,
        threshold=threshold,
        false_alarm_budget=false_alarm_budget,
        novelty=novelty,
        suppress=suppress,
        precision=precision,
        follow_changes=follow_changes,
        static=static,
        behaviour=behaviour or bool(indicators),
        indicators=indicators or (),
        home=home or (),
        method=method.lower(),
        also_by=[cast("KeyName", each.lower()) for each in also_by or ()],
        tune=tune or (),
    )


def as_workers(
    adapt: Annotated[str, _workers(metavar="POLICY", help="BatchNorm adaptation.")] = "anchored",
    key: Annotated[
        KeyName | None, _workers("--key", metavar="BY", help="What windows are cut by: else the serving version's key.")
    ] = None,
    false_alarm_budget: Annotated[float, _workers(help="The share of benign windows that may be flagged.")] = 0.005,
    novelty: Annotated[bool, _workers(help="Also flag windows that are unlike benign traffic.")] = True,
    method: Annotated[str, _workers(metavar="NAME", help="The window method.")] = "adaptive",
) -> "Settings":
    return detection(adapt=adapt, key=key, false_alarm_budget=false_alarm_budget, novelty=novelty, method=method)


def connection(
    bootstrap_servers: Annotated[
        str | None,
        _kafka("--bootstrap-servers", "-b", metavar="HOST:PORT", help="The brokers; localhost:9092 by default."),
    ] = None,
    prefix: Annotated[str, _kafka(help="Begins the name of every topic and group.")] = "driftgate",
    properties: Annotated[
        list[str] | None, _kafka("--property", "-X", metavar="KEY=VALUE", help="A librdkafka property.")
    ] = None,
    properties_file: Annotated[
        Path | None, _kafka("--properties-file", "-F", help="A file of such properties.")
    ] = None,
) -> Connection:
    return connection_to(bootstrap_servers, prefix, properties_file, properties or ())


_GROUPS: dict[str, Callable[..., Any]] = {
    "selection": reading,
    "change": altering,
    "settings": detection,
    "workers": as_workers,
    "kafka": connection,
}


def with_option_groups(command: Callable[..., None], **more: Callable[..., Any]) -> Callable[..., None]:
    """A parameter named in `_GROUPS` or `more` appears as that group's options, and receives the group's value."""
    own, makers = inspect.signature(command).parameters, _GROUPS | more
    groups = {name: inspect.signature(makers[name]).parameters for name in own if name in makers}
    flat = [each for name, each in own.items() if name not in groups] + [
        each for group in groups.values() for each in group.values()
    ]

    def run(**given: Any) -> None:
        values = {
            name: makers[name](**{option: given.pop(option) for option in group}) for name, group in groups.items()
        }
        command(**given, **values)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in flat}
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    return run


def stop_on_signal() -> threading.Event:
    """Set by the first SIGINT or SIGTERM. A second ends the process at once."""
    stopping = threading.Event()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stopping.set).start()  # the interrupted thread may hold the event's lock

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return stopping


def check_folder_of(*paths: Path | None) -> None:
    """Of files that are written only at the end of a long run."""
    for path in paths:
        if path and not path.parent.is_dir():
            raise InputError(f"{path.parent}: no such folder")


def existing_folder(flag: str, folder: Path | None) -> Path | None:
    """A mistyped one would pass for an empty one."""
    if folder and not folder.is_dir():
        raise InputError(f"{flag} {folder}: no such folder")
    return folder


def models_or_default(models: Path | None) -> Path | None:
    from detector.models.folder import ModelFolder

    return models or (DEFAULT_MODELS if ModelFolder(DEFAULT_MODELS).versions() else None)


def seconds_of(flag: str, span: str | None) -> float | None:
    from driftgate.triage.searching import seconds_in

    if span is not None and seconds_in(span) is None:
        raise InputError(f"{flag} takes a span such as 90m, 24h or 7d, not {span!r}")
    return None if span is None else seconds_in(span)
