"""Compares JSON as a program that reads it would: a new key does no harm, and a lost or changed one does."""

import math


def differences(released, today, tolerance=1e-9, path=""):
    if isinstance(released, dict) and isinstance(today, dict):
        found = [f"{path}/{key} is gone" for key in released if key not in today]
        pairs = [(key, released[key], today[key]) for key in released if key in today]
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        found = []
        pairs = [(place, *pair) for place, pair in enumerate(zip(released, today, strict=True))]
    else:
        are_floats = isinstance(released, float) and isinstance(today, float)
        is_close = are_floats and math.isclose(released, today, rel_tol=tolerance, abs_tol=tolerance)
        return [] if is_close or released == today else [f"{path} was {released!r}, and is {today!r}"]
    return found + [each for key, old, new in pairs for each in differences(old, new, tolerance, f"{path}/{key}")]


def without_window_severity(released):
    """The releases graded a window alert by which scores fired. It now goes by the run's strength."""
    if isinstance(released, list):
        return [without_window_severity(each) for each in released]
    if not isinstance(released, dict):
        return released
    if released.get("event_type") == "alert" and released["driftgate"]["windows"]:
        return released | {"alert": {key: value for key, value in released["alert"].items() if key != "severity"}}
    return {key: without_window_severity(value) for key, value in released.items()}
