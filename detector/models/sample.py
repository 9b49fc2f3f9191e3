"""A bounded sample of a version's flows, kept with it. Its hosts are numbers, and it holds no time and no id."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detector.errors import CheckpointError, MessageError
from detector.flows.addresses import ADDRESS, distinct
from detector.flows.batch import SECOND_US, FlowBatch
from detector.flows.labels import BENIGN, LabelledFlows, Labels
from detector.flows.own_features import Own
from detector.flows.vocabulary import COLUMN, PORT
from detector.models.manifest import SAMPLE
from detector.state.columns import load_values, save_values, stored_own
from detector.state.packing import pack, unpack
from detector.state.sections import Plain, Section, reading
from detector.windows.table import WINDOW

_KIND = b"DGSA"
_SECTION = Section("sample")
_MOST_BYTES = 1 << 28
_BENIGN_FLOWS = 12_000  # 3,000 windows, enough to set a threshold at half a percent
_FAMILY_FLOWS = 1000
_MOST_FAMILIES = 64
_STRETCH_FLOWS = 4 * WINDOW
_FIRST_TIME_US = 946_684_800 * SECOND_US  # 2000-01-01. Any date will do, but flows need one to be windowed


@dataclass(frozen=True)
class Sample:
    trained: LabelledFlows
    """Replayed when a later version is trained, so that old attacks are not forgotten."""
    held_out: LabelledFlows
    """Never trained on, by this version or a later one. The gate measures forgetting with them."""

    @classmethod
    def empty(cls) -> "Sample":
        nothing = LabelledFlows(FlowBatch.blank("sample"), Labels.unknown(0))
        return cls(nothing, nothing)

    @classmethod
    def read(cls, version_folder: Path) -> "Sample":
        """Empty for a version of the first release, which kept none."""
        path = version_folder / SAMPLE
        if not path.exists():
            return cls.empty()
        try:
            return cls.unpacked(path.read_bytes())
        except MessageError as error:
            raise CheckpointError(f"{path}: {error}; remove it to train without earlier days") from error

    @classmethod
    def unpacked(cls, packed: bytes) -> "Sample":
        with reading("the sample"):
            stored = _SECTION.decode(unpack(packed, bytes, _KIND, 1, _MOST_BYTES))
            return cls(_loaded(stored["trained"]), _loaded(stored["held_out"]))

    def packed(self) -> bytes:
        parts = {"trained": _stored(self.trained), "held_out": _stored(self.held_out)}
        return pack(_SECTION.encode(parts), _KIND, 1)


def thinned(codes: np.ndarray) -> np.ndarray:
    """The benign flows first and then family after family, each thinned in whole stretches."""
    chosen = [np.zeros(0, np.int64)]
    for code in np.unique(codes[codes >= BENIGN])[: _MOST_FAMILIES + 1]:
        rows = np.flatnonzero(codes == code)
        stretches = np.arange(len(rows)) // _STRETCH_FLOWS
        most = (_BENIGN_FLOWS if code == BENIGN else _FAMILY_FLOWS) // _STRETCH_FLOWS
        chosen.append(rows[np.isin(stretches, np.linspace(0, stretches[-1], most).round())])
    return np.concatenate(chosen)


def _stored(sample: LabelledFlows) -> Plain:
    sample = sample[thinned(sample.labels.codes)]
    values = np.empty_like(sample.flows.values)
    sample.flows.copy_values(values)
    hosts = {side: distinct(sample.flows.headers[side])[1] for side in ("src_ip", "dst_ip")}
    labels = {"codes": sample.labels.codes, "families": sample.labels.families}
    return save_values(values, sample.flows.own) | hosts | labels


def _loaded(stored: Plain) -> LabelledFlows:
    labels = Labels(stored["codes"], tuple(stored["families"]))
    return anonymous_flows(load_values(stored), stored_own(stored), stored["src_ip"], stored["dst_ip"], labels)


def anonymous_flows(
    values: np.ndarray, own: Own, sources: np.ndarray, destinations: np.ndarray, labels: Labels
) -> LabelledFlows:
    headers = FlowBatch.blank_headers(len(values))
    headers["source"] = b"sample"
    headers["row"] = np.arange(len(values))
    headers["time_us"] = _FIRST_TIME_US + SECOND_US * headers["row"]
    headers["src_ip"] = np.char.add(b"host-", sources.astype("S")).astype(ADDRESS)
    headers["dst_ip"] = np.char.add(b"host-", destinations.astype("S")).astype(ADDRESS)
    headers["dst_port"] = np.nan_to_num(values[:, COLUMN[PORT]], nan=-1)
    return LabelledFlows(FlowBatch("sample", headers, values, own), labels)
