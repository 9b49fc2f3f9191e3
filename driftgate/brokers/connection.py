"""Which brokers the user means, and how to log in to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from detector.errors import InputError

if TYPE_CHECKING:
    from detector.kafka.cluster import Cluster, Names


@dataclass(frozen=True)
class Connection:
    cluster: "Cluster"
    prefix: str
    is_given: bool = False
    """The user named a broker."""

    def names(self, worker: str = "", flows_topic: str = "") -> "Names":
        from detector.kafka.cluster import Names

        return Names(self.prefix, worker, flows_topic)


def connection_to(
    servers: str | None, prefix: str, properties_file: Path | None = None, properties: Iterable[str] = ()
) -> Connection:
    """`properties` are written key=value, and outweigh the file's."""
    from detector.kafka.cluster import Cluster

    lines = properties_file.read_text("utf-8-sig", "replace").splitlines() if properties_file else []
    places = [(f"{properties_file} line {number}", line) for number, line in enumerate(lines, 1)]
    places += [("-X", each) for each in properties]
    settings = {}
    for place, line in places:
        if line.strip() and not line.lstrip().startswith("#"):
            name, equals, value = line.partition("=")
            if not equals:  # the line is not shown: it may be a password
                raise InputError(f"{place}: a Kafka property is written key=value")
            settings[name.strip()] = value.strip()
    from_file = settings.pop("bootstrap.servers", "localhost:9092")
    return Connection(Cluster(servers or from_file, settings), prefix, bool(servers or properties_file or places))
