"""The account of one file: rows read = flows + skipped rows, always."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from producers.reading.order import Lateness

_EXAMPLES = 5
NOT_A_FLOW = "not a flow event"
IDLE = "nothing to count"
"""Such rows are no fault, so only `inspect` tells of them."""


@dataclass
class ReadReport:
    flows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """Rows that gave no flow, by reason."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    """The first few skipped rows of each reason, with their lines."""
    repairs: Counter[str] = field(default_factory=Counter)
    """Cells that were replaced, by what was wrong."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Notes that every command shows, since results may be wrong until the user acts."""
    reordered: Lateness = field(default_factory=Lateness)
    """What sorting mended."""
    skipped_lines: dict[str, list[int]] | None = None
    """All of them by reason, for a reader that asks."""

    def skip(self, reason: str, lines: Sequence[int] | np.ndarray, detail: str = "") -> None:
        if len(lines):
            self.skipped[reason] += len(lines)
            if self.skipped_lines is not None:
                self.skipped_lines.setdefault(reason, []).extend(map(int, lines))
            examples = self.examples.setdefault(reason, [])
            suffix = f" ({detail})" if detail else ""
            examples += [f"line {line}{suffix}" for line in lines[: _EXAMPLES - len(examples)]]

    def repair(self, fault: str, count: int) -> None:
        if count:
            self.repairs[fault] += count

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, text: str) -> None:
        self.note(text)
        if text not in self.warnings:
            self.warnings.append(text)

    def skip_summaries(self, but: str = "") -> list[str]:
        return [
            f"{count:,} skipped, {reason}: {', '.join(self.examples[reason])}{', ...' if count > _EXAMPLES else ''}"
            for reason, count in self.skipped.items()
            if reason != but
        ]
