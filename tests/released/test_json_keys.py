"""Each key that a release printed or served is still there. The release itself says which those are."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.release import ROOT
from detector.kafka.cluster import Names
from detector.kafka.topics import ensure_topics
from tests.released.stored import STORED, stored_topic
from tests.support.processes import fetch, until

COMMANDS = {
    "release": [
        "inspect {week} --json",
        "audit {week} --json",
        "score {week} --days thu --models {first_models}",
        "evaluate {week} --days thu --models {first_models} --compare ema --label-delay 500 --json",
        "models list --models {first_models} --json",
        "experiment temporal {week} --quick --model tad-ids --out {out} --json",
    ],
    "second_release": [
        "inspect {week} --json",
        "audit {week} --json",
        "hunt {week} --days thu --json",
        "flows {week} --days thu --host 203.0.113.66 --json",
        "score {week} --days thu --models {models} --behaviour",
        "evaluate {week} --days thu --models {models} --drift one-direction --static --behaviour --compare ema "
        "--label-delay 500 --json",
        "models list --models {models} --json",
        "models gate 2 {week} --days thu --models {models} --json",
        "doctor --device cpu --json",
        "experiment temporal {week} --quick --model tad-ids --out {out} --json",
        "experiment drift {week} --quick --drift sampling --model default --model static --out {out} --json",
    ],
}
IN_ONE_PROCESS = """
import contextlib, json, sys
from driftgate.cli import main

for arguments in json.loads(sys.argv[1]):
    sys.argv = ["driftgate", *arguments]
    with contextlib.suppress(SystemExit):
        main()
    print("=" * 80, flush=True)
"""


def keys_of(value, path=""):
    """The items of a list count as one."""
    if isinstance(value, dict):
        return {f"{path}/{key}" for key in value}.union(*(keys_of(value[key], f"{path}/{key}") for key in value))
    return set().union(*(keys_of(each, path) for each in value)) if isinstance(value, list) else set()


def keys_printed(commands, folder, week, stored_models, scratch):
    models = shutil.copytree(STORED / "models", scratch / "models")
    places = {"week": week, "models": models, "first_models": stored_models, "out": scratch / "out"}
    lines = [[word.format(**places) for word in command.split()] for command in commands]
    command = [sys.executable, "-c", IN_ONE_PROCESS, json.dumps(lines)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    outputs = done.stdout.split("=" * 80 + "\n")[:-1]
    assert len(outputs) == len(commands) and all(outputs), done.stderr
    return [keys_of(list(map(json.loads, output.splitlines()))) for output in outputs]


@pytest.mark.parametrize("which", COMMANDS)
def test_commands_print_every_key_that_they_did(which, request, week, stored_models, tmp_path):
    released, today = (
        keys_printed(COMMANDS[which], folder, week, stored_models, tmp_path / folder.name)
        for folder in (request.getfixturevalue(which), ROOT)
    )
    lost = {command: old - new for command, old, new in zip(COMMANDS[which], released, today, strict=True)}
    assert not {command: keys for command, keys in lost.items() if keys}


def keys_served(site, folder, has_queue):
    monitor = site.start("monitor", "--json", "--port", 0, "--name", "", "--name", "other", cwd=folder)
    address = monitor.says(r"page is at (\S+)")[1]

    def get(route):
        return json.load(fetch(f"{address}api/{route}"))

    def is_whole(state):
        labelled = [track["figures"]["count"] for track in state["tracks"]]
        return len(labelled) == 4 and min(labelled) > 500 and state["incidents"] and state["drift"]

    until(lambda: is_whole(get("state")))
    incident = f"incidents/{get('state')['incidents'][0]['incident']['incident_id']}"
    routes = {"state": "state", "incident": incident} | ({"queue": "incidents"} if has_queue else {})
    served = {name: get(route) for name, route in routes.items()}
    return keys_of(served | {"--json": monitor.stop().records()})


@pytest.mark.parametrize("which", COMMANDS)
def test_the_monitor_serves_and_prints_every_key_that_it_did(which, request, embedded):
    other = Names(embedded.names.prefix, "other")
    ensure_topics(embedded.cluster, embedded.names, ["labels", "scores", "drift", "alerts"])
    ensure_topics(embedded.cluster, other, ["scores", "drift"])
    for kind in ("labels", "scores", "drift", "alerts"):
        embedded.send([each["value"] for each in stored_topic(kind)], topic=embedded.names.own(kind))
    embedded.send([each["value"] for each in stored_topic("scores")], topic=other.own("scores"))
    released, today = (
        keys_served(embedded, folder, has_queue=which != "release") for folder in (request.getfixturevalue(which), ROOT)
    )
    assert {"/--json/compared/other/windows/f1", "/state/tracks/figures/f1"} <= released
    assert not released - today
