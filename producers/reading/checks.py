"""Values that no flow can have. Each is repaired and counted, since dropping such flows would hide attacks."""

from collections.abc import Mapping

import numpy as np

from detector.flows.batch import DAY_US, LARGEST_VALUE
from producers.dialects.dialect import Dialect
from producers.reading.report import ReadReport
from producers.reading.times import NO_TIME

Features = dict[str, np.ndarray]
"""In canonical units, by name."""
LOOKS_SCALED = "packet counts are not whole numbers, so the features look scaled; driftgate needs the raw values"
_NOT_WHOLE = (
    "some counts of packets or bytes are not whole numbers, so 1.160 may have been read for 1160; "
    "save the file without thousands separators"
)
_WAYS = ("fwd", "bwd")
_COUNTS = tuple(f"{count}_{way}" for count in ("pkt_count", "byte_count") for way in (*_WAYS, "total"))
_LARGEST_PACKET_BYTES = 1 << 19  # Linux's BIG TCP merges packets up to this size before a sensor sees them
_LONGEST_EXPORT_US = 24 * DAY_US  # half of what an exporter's 32-bit uptime holds; longer is that counter wrapping


def make_finite(features: Features, dialect: Dialect, report: ReadReport) -> None:
    zeros = [name for name in dialect.omitted_zeros if name in features]
    are_omitted = np.all([np.isnan(features[name]) for name in zeros], axis=0)
    for name, values in features.items():
        if not len(values) or np.abs(values).max() <= LARGEST_VALUE:  # which is false of NaN
            continue
        is_absent = np.isnan(values)
        if not dialect.is_sensor:
            report.repair("NaN or empty", int(is_absent.sum()))
        report.repair("infinite", int(np.isinf(values).sum()))
        values = np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0)
        report.repair("too large", int((np.abs(values) > LARGEST_VALUE).sum()))
        if dialect.is_sensor:
            values[is_absent & ~(are_omitted & (name in zeros))] = np.nan
        features[name] = values.clip(-LARGEST_VALUE, LARGEST_VALUE)


def repair_impossible(
    features: Features, ip_bytes: Mapping[str, np.ndarray], dialect: Dialect, report: ReadReport
) -> None:
    """`ip_bytes` are by way, where the sensor gives them beside the payload."""

    def replace(name: str, is_wrong: np.ndarray, value: np.ndarray | float, fault: str = "") -> None:
        if is_wrong.any():
            features[name] = np.where(is_wrong, value, features[name])
            report.repair(fault, int(is_wrong.sum()) * bool(fault))

    if "pkt_count_fwd" in features and 2 * (features["pkt_count_fwd"] % 1 > 0).sum() > len(features["pkt_count_fwd"]):
        report.warn(LOOKS_SCALED)
        return
    if any((features[name] % 1 > 0).any() for name in features.keys() & dialect.whole_counts):
        report.warn(_NOT_WHOLE)
    if "flow_duration" in features:
        is_negative = features["flow_duration"] < 0
        replace("flow_duration", is_negative, 0, "negative duration")
        for name in [each for each in features if each.endswith("_rate")]:
            replace(name, is_negative & (features[name] < 0), 0)
        if dialect.is_one_way:
            replace("flow_duration", features["flow_duration"] > _LONGEST_EXPORT_US, 0, "duration of a wrapped counter")
    for name in features.keys() & _COUNTS:
        replace(name, features[name] < 0, 0, "negative count")
    for way in _WAYS:
        size, count = f"byte_count_{way}", f"pkt_count_{way}"
        if size in features and way in ip_bytes:  # Zeek reckons payload from sequence numbers, which can jump
            replace(size, features[size] > ip_bytes[way], ip_bytes[way], "more payload than IP bytes")
        if size in features and count in features and dialect.counts_headers:
            is_too_large = (features[count] > 0) & (features[size] > features[count] * _LARGEST_PACKET_BYTES)
            replace(size, is_too_large, np.nan, "more bytes than its packets can hold")
            if way == "fwd":
                replace(size, features[size] == 0, np.nan, "no byte count")
                replace(count, features[count] == 0, np.nan, "no packet count")


def repair_export_times(starts_us: np.ndarray, received_us: np.ndarray, report: ReadReport) -> None:
    """In place, from the collector's clock."""
    is_wrong = (received_us != NO_TIME) & ((starts_us == NO_TIME) | (starts_us > received_us + DAY_US))
    report.repair("the exporter's clock is wrong", int(is_wrong.sum()))
    starts_us[is_wrong] = received_us[is_wrong]
