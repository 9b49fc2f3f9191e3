"""Opens what the second release wrote. As a program, it restores each snapshot and prints what follows."""

import gzip
import json
from pathlib import Path

import msgspec

from detector.state.packing import unpack
from detector.state.sections import Section

STORED = Path(__file__).parents[1] / "stored/format-2"
SCENARIOS = ("every-analyser", "mid-change", "stateful-policy", "one-way")
PLUGINS = """
[driftgate.networks]
max-net = my_detector:MAX_NET
[driftgate.policies]
halfway = my_detector:HALFWAY
[driftgate.analysers]
first-ssh = my_detector:FirstSsh
"""


def unzipped(name):
    return gzip.decompress((STORED / name).read_bytes())


def stored_json(name):
    return json.loads(unzipped(f"{name}.json.gz"))


def stored_topic(kind):
    """Each message's key, value, headers and offset."""
    return msgspec.msgpack.decode(unzipped(f"topics/{kind}.msgpack.gz"))


def stored_state(name):
    """A reader's topic ids, positions and content, with no upgrade applied."""
    return Section(name).decode(unpack((STORED / f"saved/{name}.state").read_bytes(), bytes, b"DGRS", 1, 1 << 30))


def install_plugins(folder):
    """The examples of the release's manual, as a package on the path that is returned."""
    (folder / "my_detector.py").write_bytes((STORED / "my_detector.py.txt").read_bytes())
    (package := folder / "my_detector-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: my-detector\nVersion: 1\n")
    (package / "entry_points.txt").write_text(PLUGINS)
    return folder


def later_alerts(scenario, is_saved_again):
    from detector.scoring.detector import Detector
    from detector.scoring.scorer import Scorer
    from detector.scoring.settings import Settings

    from detector.flows.batch import Mark
    from detector.models.folder import ModelFolder
    from detector.wire.flows import Envelope, decode_flows

    scorer = None if scenario == "one-way" else Scorer(ModelFolder(STORED / "models").load(1), "cpu")
    settings = Settings(**json.loads((STORED / scenario / "settings.json").read_bytes()))
    detector = Detector(scorer, settings)
    detector.restore((STORED / scenario / "snapshot.bin").read_bytes())
    if is_saved_again:
        snapshot = detector.snapshot()
        detector = Detector(scorer, settings)
        detector.restore(snapshot)
    records = decode_flows([Envelope(unzipped(f"{scenario}/later-flows.arrow.gz"))]).records
    return detector.process([*records, Mark("lab", "end")]).alerts


if __name__ == "__main__":
    alerts = {
        scenario: {"at once": later_alerts(scenario, False), "saved again": later_alerts(scenario, True)}
        for scenario in SCENARIOS
    }
    print(msgspec.json.encode(alerts).decode())
