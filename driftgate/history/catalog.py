"""The list of a history's files. Replacing it is the commit: a file that it does not list does not count."""

import hashlib
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec

from detector.errors import InputError
from detector.flows.batch import DAY_US, iso_time

CATALOG = "catalog.json"
FORMAT = 1
Kind = Literal["flows", "names"]
_CONTACT_FOLDERS = {"flows": "contacts", "names": "name-contacts"}
DATA_FOLDERS = (*_CONTACT_FOLDERS, *_CONTACT_FOLDERS.values())
_LONGEST_FOLDER = 200  # characters; file systems allow 255


class Segment(msgspec.Struct, frozen=True):
    """A file of one sensor's records that began on one UTC day, and the file of their contacts."""

    kind: Kind
    sensor: str
    partition: int
    serial: int
    """It rises with each file that is written."""
    rows: int
    bytes: int
    first_us: int
    last_us: int
    written_ms: int
    """The time of its latest message on the flows topic."""
    saved_ms: int

    @property
    def day(self) -> int:
        return self.first_us // DAY_US

    @property
    def shelf(self) -> tuple[Kind, int, str, int]:
        """Segments on one shelf may be merged."""
        return self.kind, self.day, self.sensor, self.partition

    @property
    def path(self) -> Path:
        return self._path_under(self.kind)

    @property
    def contacts_path(self) -> Path:
        return self._path_under(_CONTACT_FOLDERS[self.kind])

    def overlaps(self, first_us: int, last_us: int) -> bool:
        return self.first_us <= last_us and first_us <= self.last_us

    def _path_under(self, folder: str) -> Path:
        sensor = quote(self.sensor, safe="")
        if len(sensor) > _LONGEST_FOLDER:
            sensor = hashlib.sha256(self.sensor.encode()).hexdigest()
        day = iso_time(self.first_us)[: len("2027-01-31")]
        return Path(folder, f"day={day}", f"sensor={sensor}", f"{self.serial:010}.parquet")


class Place(msgspec.Struct, frozen=True):
    """How far a flows topic has been recorded."""

    topic: str = ""
    topic_id: str = ""
    """It changes when the topic is made anew, and the offsets then mean nothing."""
    offsets: dict[int, int] = {}
    """The next to read, by partition."""


class Catalog(msgspec.Struct, frozen=True):
    format_version: int = FORMAT
    place: Place = Place()
    segments: list[Segment] = []
    """In the order in which they were written."""
    next_serial: int = 1
    next_position: int = 0
    """Each record has a position, which rises in the order in which a sensor's records came."""
    waiting: str = ""
    """The file of the records that were read but wait for their replies or names."""

    @classmethod
    def read(cls, folder: Path) -> "Catalog":
        """Empty where nothing has been recorded yet."""
        path = folder / CATALOG
        try:
            stored = path.read_bytes()
            if (version := msgspec.json.decode(stored, type=_Versioned).format_version) > FORMAT:
                raise InputError(f"{path}: has format {version}, and this driftgate reads {FORMAT}; upgrade driftgate")
            return msgspec.json.decode(stored, type=cls)
        except FileNotFoundError:
            return cls()
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: is corrupt ({error}); move the folder away, and it is recorded anew") from error

    @property
    def bytes(self) -> int:
        return sum(segment.bytes for segment in self.segments)


class _Versioned(msgspec.Struct):
    format_version: int
