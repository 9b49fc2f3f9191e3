"""The commands that a configuration stands for. Secrets go by the environment, which the process list does not show."""

from dataclasses import dataclass, field

from detector.analysers.finding import HIGH, LOW, MEDIUM
from driftgate.service.config import Config

_SEVERITIES = {"high": HIGH, "medium": MEDIUM, "low": LOW}


@dataclass(frozen=True)
class Part:
    name: str
    arguments: list[str]
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def reads_log(self) -> bool:
        return self.arguments[0] == "replay"


def parts_of(config: Config, servers: str | None, page_port: int) -> list[Part]:
    """In the order in which flows pass through them."""
    kafka = config.kafka

    def files(**written: str | None) -> list[str]:
        return _flags(**{name: path and config.path(path) for name, path in written.items()})

    broker = _flags(bootstrap_servers=servers, prefix=kafka.prefix) + files(properties_file=kafka.properties_file)
    topic = _flags(flows_topic=kafka.flows_topic) + files(columns=kafka.columns)
    model = _flags(models=config.models, device=config.model.device)
    sieve = [f"--home={each}" for each in config.home] + _flags(suppress=config.rules_file)
    history = _flags(history=config.history_folder) if config.history.enabled else []
    state = _flags(state_dir=config.path(config.data) / "state")
    budget = _flags(budget=config.budget)

    parts = []
    for source in config.sources:
        reading = _flags(sensor=source.sensor, place_key=source.place_key) + files(columns=source.columns)
        arguments = ["replay", "--follow", "--no-end", *reading, *broker, str(config.path(source.path))]
        is_alone = [each.sensor for each in config.sources].count(source.sensor) == 1
        parts.append(Part(f"follow {source.sensor or '' if is_alone else source.path}".strip(), arguments))
    feedback = ["--feedback"] * config.model.feedback
    also_by = [f"--also-by={each}" for each in config.model.also_by]
    behaviour = ["--behaviour", *(f"--tune={each}" for each in config.tune)]
    behaviour += [f"--indicators={config.path(each)}" for each in config.indicators]
    parts.append(
        Part("detect", ["detect", *behaviour, "--accept-loss", *feedback, *also_by, *model, *sieve, *topic, *broker])
    )
    parts.append(Part("incidents", ["incidents", "--json", *budget, *state, *broker]))
    if history:
        limits = _flags(keep=config.history.keep, most_bytes=config.history_bytes)
        parts.append(Part("history", ["history", *history, *limits, *topic, *broker]))
    page = _flags(listen=config.page.listen, port=page_port, models=config.models)
    page += _flags(service_data=config.path(config.data))
    token = {"DRIFTGATE_TOKEN": config.page.token} if config.page.token else {}
    parts.append(
        Part("monitor", ["monitor", "--json", *page, *history, *sieve, *budget, *state, *topic, *broker], token)
    )
    if urls := config.notifications.urls:
        told = _flags(severity=_SEVERITIES[config.notifications.severity], page_url=page_address(config, page_port))
        receivers = {"DRIFTGATE_RECEIVER": " ".join(url.replace(" ", "%20") for url in urls)}
        parts.append(Part("notify", ["notify", *told, *state, *broker], receivers))
    for number, export in enumerate(config.export, 1):
        chosen = _flags(form=export.form, severity=_SEVERITIES[export.severity])
        chosen += [f"--records={each}" for each in export.records]
        headers = "\n".join(f"{name}: {value}" for name, value in export.headers.items())
        secrets = {"DRIFTGATE_TO": config.target_of(export), "DRIFTGATE_HEADERS": headers}
        parts.append(Part(f"export {number}", ["export", *chosen, *state, *broker], secrets))
    if config.retraining.enabled:
        when = _flags(every=config.retraining.every, after_labels=config.retraining.after_labels)
        parts.append(Part("retrain", ["retrain", *when, *history, *model, *sieve, *topic, *broker]))
    return parts


def make_places(config: Config) -> None:
    """What the parts are given must exist, or they would take it for a slip."""
    config.models.mkdir(parents=True, exist_ok=True)
    if config.history.enabled:
        config.history_folder.mkdir(mode=0o700, exist_ok=True)
    if not config.rules:
        config.rules_file.touch()


def page_address(config: Config, port: int) -> str:
    host = config.page.listen
    return config.page.url or f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]
