"""The sections in which a sensor's tracks are stored, and how those of earlier releases become them."""

from typing import NamedTuple
from urllib.parse import quote

from detector.analysers.window.memory import Memory
from detector.settings import DEFAULT_METHOD
from detector.state.sections import Plain, Section, StoredSections

_PROGRESS = Section("window.blocks")
_FEEDBACK = Section("window.labels")


class StoredTrack(NamedTuple):
    progress: Plain
    state: Plain | None
    """Its method's, once there is one."""
    feedback: Plain


def sections_of(tracks: dict[str, StoredTrack]) -> dict[Section, Plain]:
    """Each key of a method's state has a section, so that only those which have changed are written again."""
    progress = {}
    by_key: dict[str, Plain] = {}
    for name, track in tracks.items():
        progress[name] = track.progress | {"keys": None if track.state is None else list(track.state)}
        for key, content in (track.state or {}).items():
            by_key.setdefault(key, {})[name] = content
    sections = {_PROGRESS: progress, _FEEDBACK: {name: track.feedback for name, track in tracks.items()}}
    return sections | {_state_section(key): content for key, content in by_key.items()}


def tracks_in(stored: StoredSections, shared: Plain | None) -> dict[str, StoredTrack]:
    """`shared` is the progress that all tracks had in common, in a snapshot of an earlier release."""
    if shared:
        return _from_shared_progress(stored, shared)
    feedback = stored.require(_FEEDBACK)
    tracks = {}
    for name, progress in stored.require(_PROGRESS).items():
        keys = progress["keys"]
        state = None if keys is None else {key: stored.require(_state_section(key))[name] for key in keys}
        tracks[name] = StoredTrack(progress, state, feedback[name])
    return tracks


def _state_section(key: str) -> Section:
    return Section(f"window.method.{quote(str(key))}")


def _with_changes_and_policy_state(stored: Plain) -> Plain:
    tracks = {
        policy: track | {"has_changed": False, "fitted": track["fitted"] | {"policy_state": None}}
        for policy, track in stored["tracks"].items()
    }
    return stored | {"tracks": tracks}


def _with_earlier_warm_up(stored: Plain) -> Plain:
    return {policy: {"present": warm_up, "earlier": Memory.empty().save()} for policy, warm_up in stored.items()}


def _from_shared_progress(stored: StoredSections, shared: Plain) -> dict[str, StoredTrack]:
    feedback = stored.require(Section("window.feedback"))
    progress = {name: shared[name] for name in ("blocks", "coverage", "own_block_end")} | {"method": DEFAULT_METHOD}
    if not shared["has_tracks"]:
        return {"": StoredTrack(progress, None, feedback)}
    saved = stored.require(Section("window.tracks", [_with_changes_and_policy_state]))
    warm_ups = stored.require(Section("window.founders", [_with_earlier_warm_up]))
    watches = stored.get(Section("window.changes")) or {}
    progress["fitted_to"] = saved["fitted_to"]
    tracks = {}
    for name, learned in saved["tracks"].items():
        state = {"learned": learned, "warm_up": warm_ups[name], "watches": watches.get(name)}
        tracks[name] = StoredTrack(progress, state, feedback)
    return tracks
