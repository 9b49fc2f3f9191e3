"""The file that `up` and `doctor` read. The template beside this module explains each key."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from detector.analysers.registry import check_tuning
from detector.errors import InputError
from detector.flows.batch import check_sensor
from detector.flows.home import PRIVATE, Home
from driftgate.delivery.destinations import destination_of, is_url
from driftgate.service.data_folder import DEFAULT_DATA
from driftgate.triage.searching import seconds_in
from driftgate.web.server import DEFAULT_PORT, check_address

TEMPLATE = Path(__file__).with_name("driftgate.toml")
Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
_LISTS = ("sources", "home", "urls", "also_by", "export", "records", "indicators")
_SMALLEST_BUDGET_BYTES = 500_000_000  # saved state and Kafka's open segments, which cannot go, need half of this
_HISTORY_SHARE = 0.4  # of the budget. A flow takes a little less room there than in Kafka


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Source(_Table, frozen=True):
    path: str
    sensor: str | None = None
    columns: str | None = None
    place_key: str | None = None
    """Set by `places.settle`."""


class Kafka(_Table, frozen=True):
    port: Port = 9092
    bootstrap_servers: str | None = None
    properties_file: str | None = None
    prefix: str = "driftgate"
    flows_topic: str | None = None
    columns: str | None = None

    @property
    def is_local(self) -> bool:
        return not (self.bootstrap_servers or self.properties_file)


class Model(_Table, frozen=True):
    folder: str | None = None
    device: str = "auto"
    feedback: bool = True
    also_by: tuple[Literal["sensor", "src", "dst"], ...] = ()


class Retraining(_Table, frozen=True):
    enabled: bool = True
    every: str = "7d"
    after_labels: Annotated[int, msgspec.Meta(ge=1)] = 1000


class History(_Table, frozen=True):
    enabled: bool = True
    keep: str = "30d"


class Health(_Table, frozen=True):
    silence: str = "3m"
    lag: str = "2m"


class Export(_Table, frozen=True):
    to: str
    form: Literal["eve", "ocsf"] = "eve"
    records: tuple[Literal["alerts", "incidents"], ...] = ("alerts", "incidents")
    severity: Literal["high", "medium", "low"] = "low"
    headers: dict[str, str] = {}


class Page(_Table, frozen=True):
    listen: str = "127.0.0.1"
    port: Port = DEFAULT_PORT
    token: str | None = None
    url: str | None = None


class Notifications(_Table, frozen=True):
    urls: list[str] = []
    severity: Literal["high", "medium", "low"] = "medium"


class Config(_Table, frozen=True):
    sources: list[Source] = []
    home: tuple[str, ...] = (PRIVATE,)
    data: str = DEFAULT_DATA
    data_budget: str = "20GB"
    rules: str | None = None
    indicators: tuple[str, ...] = ()
    budget: Annotated[int, msgspec.Meta(ge=0)] | None = None
    behaviour: dict[str, dict[str, bool | int | float]] = {}
    """Settings, by rule."""
    kafka: Kafka = Kafka()
    model: Model = Model()
    retraining: Retraining = Retraining()
    page: Page = Page()
    notifications: Notifications = Notifications()
    history: History = History()
    health: Health = Health()
    export: list[Export] = []
    folder: str = "."
    """That of the file."""

    def path(self, written: str) -> Path:
        return Path(self.folder) / Path(written).expanduser()

    @property
    def models(self) -> Path:
        return self.path(self.model.folder) if self.model.folder else self.path(self.data) / "models"

    @property
    def rules_file(self) -> Path:
        """Without one of the user's, the page needs one to add to."""
        return self.path(self.rules) if self.rules else self.path(self.data) / "rules.toml"

    @property
    def history_folder(self) -> Path:
        return self.path(self.data) / "history"

    @property
    def data_bytes(self) -> int:
        return _bytes_in(self.data_budget)

    @property
    def history_bytes(self) -> int:
        return int(_HISTORY_SHARE * self.data_bytes)

    @property
    def tune(self) -> list[str]:
        return [f"{rule}.{key}={value}" for rule, own in self.behaviour.items() for key, value in own.items()]

    def target_of(self, export: Export) -> str:
        return export.to if is_url(export.to) else str(self.path(export.to))


def read_config(path: Path) -> Config:
    try:
        written = _tidied(tomllib.loads(path.read_text("utf-8-sig")))
        written["export"] = [{"to": each} if isinstance(each, str) else each for each in written.get("export", [])]
        written["sources"] = [{"path": each} if isinstance(each, str) else each for each in written.get("sources", [])]
        config = msgspec.convert(written | {"folder": str(path.absolute().parent)}, Config)
        _check(config)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; `driftgate up --init` writes one") from None
    except (ValueError, msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    return config


def _tidied(value: Any, key: str = "") -> Any:
    """Keys in any letter case and with dashes, and one value where a list of them is due."""
    if key in _LISTS and not isinstance(value, list):
        value = [value]
    if isinstance(value, dict) and key != "headers":
        keys = {name: name.lower().replace("-", "_") for name in value}
        return {keys[name]: _tidied(each, keys[name]) for name, each in value.items()}
    if isinstance(value, list):
        return [_tidied(each) for each in value]
    return value.lower() if key in ("severity", "form") and isinstance(value, str) else value


def _bytes_in(written: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([MGT])(i?)B?", written.strip(), re.IGNORECASE)
    size = found and float(found[1]) * (1024 if found[3] else 1000) ** (2 + "MGT".index(found[2].upper()))
    if not size or size < _SMALLEST_BUDGET_BYTES:
        raise InputError(f"data_budget takes a size of 500MB or more, such as 20GB, not {written!r}")
    return int(size)


def _check(config: Config) -> None:
    if bool(config.sources) == bool(config.kafka.flows_topic):
        raise InputError('name a log, as in sources = ["/opt/zeek/logs/current"], or else a flows_topic')
    if len({config.path(source.path) for source in config.sources}) < len(config.sources):
        raise InputError("a log is named twice under sources")
    spans = {"every": config.retraining.every, "keep": config.history.keep} | msgspec.structs.asdict(config.health)
    for key, span in spans.items():
        if seconds_in(span) is None:
            raise InputError(f"{key} takes a span such as 5m, 24h or 7d, not {span!r}")
    _bytes_in(config.data_budget)
    for sensor in filter(None, (source.sensor for source in config.sources)):
        check_sensor(sensor)
    targets = [(destination_of(config.target_of(each), each.headers).address, each.form) for each in config.export]
    if len(set(targets)) < len(targets) or not all(each.records for each in config.export):
        raise InputError("each export needs a destination or a form of its own, and some records")
    Home(config.home)
    check_tuning(config.tune)
    check_address(config.page.listen, config.page.token)
