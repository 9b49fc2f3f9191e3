"""Generated Zeek records of a small office, in which one host calls home."""

import random

from tests.support.sources import START_S, zeek

BEACON = ("10.0.0.9", "203.0.113.77")


def connection(number, at_s, source, destination, duration=0.5, **more):
    ends = {
        "local_resp": destination.startswith("10."),
        "id.orig_h": source,
        "id.orig_p": 32_768 + number % 28_000,
        "id.resp_h": destination,
    }
    return zeek(number, ts=round(START_S + at_s, 3), duration=duration, **ends, **more)


def end_of(record):
    return record["ts"] + record["duration"]


def office(hours=6, seed=0, **more):
    """In the order of their ends. Times are coarse, so many are equal, and each hour has a long connection."""
    draw = random.Random(seed)
    calls = [
        (draw.randrange(0, hours * 3600, 20), f"10.0.0.{draw.randrange(1, 9)}", f"198.18.0.{draw.randrange(1, 30)}")
        for _ in range(hours * 100)
    ]
    calls += [(at_s, *BEACON) for at_s in range(0, hours * 3600, 60)]
    calls += [((hour - draw.uniform(0, 5)) * 3600, "10.0.0.3", "10.0.0.4") for hour in range(hours)]
    records = [connection(number, *call, **more) for number, call in enumerate(calls)]
    for hour, record in enumerate(records[-hours:]):
        record["duration"] = round(START_S + hour * 3600 + 60 - record["ts"])
    return sorted(records, key=end_of)
