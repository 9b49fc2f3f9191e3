"""How current a history is. It changes every second, so it is kept apart from the catalog."""

from pathlib import Path

_FILE = "complete-until"


def tell_complete(folder: Path, until_ms: int) -> None:
    draft = folder / f".{_FILE}.draft"
    draft.write_text(str(until_ms))
    draft.replace(folder / _FILE)


def complete_until_ms(folder: Path) -> int:
    """All that the flows topic was given before then has been recorded."""
    try:
        return int((folder / _FILE).read_text())
    except (FileNotFoundError, ValueError):  # a power cut may leave it empty
        return 0
