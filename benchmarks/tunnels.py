"""Lays generated DNS tunnels over real benign logs, and counts those that `hunt` queues.

python -m benchmarks.tunnels FOLDER...
"""

import argparse
import base64
import json
import random
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import driftgate
from detector.flows.addresses import format_address
from detector.flows.batch import SECOND_US
from detector.names.batch import Event, NameBatch
from producers.playlist import Playlist

_WORDS = textwrap.wrap("able bank cold door east farm gold hill iron jump king lake milk nest open park", 4)
_A, _CNAME, _NULL, _MX, _TXT, _AAAA = 1, 5, 10, 15, 16, 28
ENCODINGS: dict[str, tuple[Callable[[bytes], str], int, int]] = {
    "hex-txt": (bytes.hex, 90, _TXT),
    "hex-short-a": (bytes.hex, 6, _A),
    "base32-a": (lambda data: base64.b32encode(data).decode().rstrip("="), 30, _A),
    "base32-mx": (lambda data: base64.b32encode(data).decode().rstrip("="), 10, _MX),
    "base64-cname": (lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="), 45, _CNAME),
    "raw-null": (lambda data: "".join(f"\\x{each | 128:02x}" for each in data), 15, _NULL),
    "decimal-aaaa": (lambda data: str(int.from_bytes(data)), 8, _AAAA),
    "words-a": (lambda data: "-".join(_WORDS[int(each, 16)] for each in data.hex()), 3, _A),
}
"""How each writes bytes, how many it puts into a lookup, and the type that it asks for."""
_RATES = {"10 a second for 2 min": (0.1, 120), "1 in 5 s for 2 h": (5, 7200), "1 a minute for a day": (60, 86_400)}


def tunnel(
    encoding: str, gap_s: float, length_s: float, start_s: float, client: str, resolver: str, domain: str
) -> list[dict[str, Any]]:
    """As records of Zeek's dns.log. Lookups of addresses are answered with one, as a server's orders would be."""
    encode, size, query_type = ENCODINGS[encoding]
    draw = random.Random(f"{encoding} {gap_s}")
    lookups = []
    for number in range(round(length_s / gap_s)):
        labels = textwrap.wrap(encode(draw.randbytes(size)), 60, break_on_hyphens=False)
        answers = [f"198.18.{draw.randrange(256)}.{draw.randrange(256)}"] * (query_type == _A)
        ends = {"id.orig_h": client, "id.orig_p": 32_768 + number % 28_000, "id.resp_h": resolver, "id.resp_p": 53}
        asked = {"query": ".".join([*labels, domain]), "qtype": query_type, "rcode": 0, "answers": answers}
        lookups.append({"ts": start_s + (number + draw.random()) * gap_s, **ends, **asked})
    return lookups


def _busiest(folder: Path) -> tuple[float, str, str]:
    """When its lookups begin, the client that makes the most, and that one's resolver."""
    batch = NameBatch.join([each for each in Playlist([folder], names=True).stream() if isinstance(each, NameBatch)])
    headers = batch.headers[batch.are(Event.DNS) & (batch.headers["dst_port"] == 53)]
    [((client, resolver), _)] = Counter(headers[["src_ip", "dst_ip"]].tolist()).most_common(1)
    return headers["time_us"].min() / SECOND_US, format_address(client), format_address(resolver)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="Zeek logs with lookups and no tunnel")
    for folder in parser.parse_args().folders:
        start_s, client, resolver = _busiest(folder)
        for rate, (gap_s, length_s) in _RATES.items():
            missed = []
            for encoding in ENCODINGS:
                lookups = tunnel(encoding, gap_s, length_s, start_s, client, resolver, "carrier.example")
                with tempfile.NamedTemporaryFile("w", suffix=".json") as added:
                    added.writelines(json.dumps(each) + "\n" for each in lookups)
                    added.flush()
                    incidents = driftgate.hunt([*sorted(folder.iterdir()), added.name])
                found = (each for each in incidents if "dns-tunnel" in each["kinds"] and each["severity"] <= 2)
                if not any("carrier.example" in each["names"] for each in found):
                    missed.append(encoding)
            print(f"{folder.name}, {rate}: {len(ENCODINGS) - len(missed)} of {len(ENCODINGS)} queued", *missed)


if __name__ == "__main__":
    main()
