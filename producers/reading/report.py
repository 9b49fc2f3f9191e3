"""The account of one file: rows read = flows + skipped rows, always."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

_EXAMPLES = 5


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

    def skip(self, reason: str, lines: Sequence[int] | np.ndarray, detail: str = "") -> None:
        if len(lines):
            self.skipped[reason] += len(lines)
            examples = self.examples.setdefault(reason, [])
            suffix = f" ({detail})" if detail else ""
            examples += [f"line {line}{suffix}" for line in lines[: _EXAMPLES - len(examples)]]

    def repair(self, fault: str, count: int) -> None:
        if count:
            self.repairs[fault] += count

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def skip_summaries(self) -> list[str]:
        return [
            f"{count:,} skipped, {reason}: {', '.join(self.examples[reason])}{', ...' if count > _EXAMPLES else ''}"
            for reason, count in self.skipped.items()
        ]
