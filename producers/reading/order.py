"""The orders that flows are sorted into, and how far some flows were from one."""

from dataclasses import dataclass

import numpy as np

from detector.flows.batch import HEADER, MINUTE_US, FlowBatch, as_bytes

_FAR_US = 10 * MINUTE_US  # twice as long as Zeek waits before it logs a silent TCP connection
_MOST_FAR_SHARE = 0.2  # long connections begin far behind too, but they are a few in a hundred
_CONTENT = slice(HEADER.fields["time_us"][1], None)  # type: ignore[index]  # a header's bytes after its id
_LARGEST_KEY = 2.0**63
_WORD = np.dtype("<u4")


def by_start_and_line(flows: FlowBatch) -> list[np.ndarray]:
    """Of one file, whose flows still have their lines for rows. A line of a table holds one flow."""
    return [flows.headers["time_us"], flows.headers["row"]]


def by_start(flows: FlowBatch) -> list[np.ndarray]:
    """Of a request and a reply that share their times, the smaller comes first, and so is taken for the request."""
    sizes = np.nan_to_num(flows.column("byte_count_fwd")).clip(0, _LARGEST_KEY)
    return [flows.headers["time_us"], sizes, content_digests(flows)]


def by_end(flows: FlowBatch) -> list[np.ndarray]:
    """As a live sensor reports them."""
    return [flows.ends_us(), *by_start(flows)]


@dataclass
class Lateness:
    """Counts the times that lie behind one which came before them."""

    count: int = 0
    late: int = 0
    far: int = 0
    most_us: int = 0
    latest_us: int = 0
    agreed_us: int = 0
    """The latest that two times in a row have reached."""

    def add(self, times_us: np.ndarray) -> None:
        if not len(times_us):
            return
        latest_us = np.maximum.accumulate(times_us).clip(min=self.latest_us)
        behind_us = latest_us - times_us
        self.count += len(times_us)
        self.late += int((behind_us > 0).sum())
        # Two times in a row must agree, or one wrong date would put the rest of its file far behind.
        agreed_us = np.minimum(times_us, np.append(0, times_us[:-1]))
        agreed_us = np.maximum.accumulate(agreed_us).clip(min=self.agreed_us)
        self.far += int((agreed_us - times_us > _FAR_US).sum())
        self.agreed_us = int(agreed_us[-1])
        self.most_us = max(self.most_us, int(behind_us.max()))
        self.latest_us = int(latest_us[-1])

    @property
    def is_shuffled(self) -> bool:
        """Of starts: more are far behind than in any log that is as its sensor wrote it."""
        return self.far > _MOST_FAR_SHARE * self.count


def content_digests(flows: FlowBatch) -> np.ndarray:
    """Of all but the id, so that flows of one moment have an order that their place in a file does not change."""
    content = as_bytes(flows.headers).view(np.uint8).reshape(len(flows), HEADER.itemsize)[:, _CONTENT]
    words = np.pad(content, ((0, 0), (0, -content.shape[1] % _WORD.itemsize))).view(_WORD)
    counts = np.stack([flows.column(name) for name in ("pkt_count_total", "byte_count_total")], axis=1)
    words = np.hstack([words, np.nan_to_num(counts).view(_WORD)])
    weights = np.cumprod(np.full(words.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    return np.einsum("fw,w->f", words, weights)
