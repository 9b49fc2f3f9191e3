"""What can be checked of the deployment files without a container engine or a cluster."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from detector.worker.metrics import Metrics
from driftgate.cli import build_command
from driftgate.web.routes import FIGURES

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
MANIFESTS = [each for path in sorted(DEPLOY.glob("kubernetes/*.yaml")) for each in yaml.safe_load_all(path.read_text())]
CONTAINERS = [each["spec"]["template"]["spec"]["containers"][0] for each in MANIFESTS if each["kind"] == "Deployment"]


@pytest.mark.parametrize(
    "line", [each["command"] for each in SERVICES.values() if "command" in each] + [each["args"] for each in CONTAINERS]
)
def test_each_command_line_parses(line):
    assert build_command().commands[line[0]].make_context(line[0], line[1:]).params["prefix"] == "driftgate"


def test_every_worker_runs_the_behaviour_rules():
    lines = [SERVICES["worker"]["command"], *(each["args"] for each in CONTAINERS if each["args"][0] == "detect")]
    assert len(lines) == 2 and all("--behaviour" in line for line in lines)


def test_probes_and_prometheus_ask_the_ports_that_are_served():
    for container in [each for each in CONTAINERS if "ports" in each]:
        [port], probes = (
            container["ports"],
            (container[f"{kind}Probe"]["httpGet"] for kind in ("liveness", "readiness")),
        )
        assert str(port["containerPort"]) == container["args"][-1] and {each["port"] for each in probes} == {
            port["name"]
        }
    workers, monitor = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    assert str(workers["dns_sd_configs"][0]["port"]) == SERVICES["worker"]["command"][-1]
    assert monitor["static_configs"][0]["targets"] == [f"monitor:{SERVICES['monitor']['command'][-1]}"]


def test_each_metric_of_the_dashboard_exists():
    panels, known = (
        json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"],
        {f"driftgate_{each}" for each in FIGURES},
    )
    for family in Metrics().registry.collect():
        known |= {
            family.name + end
            for end in {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}.get(family.type, [""])
        }
    named = {
        name for panel in panels for each in panel["targets"] for name in re.findall(r"driftgate_\w+", each["expr"])
    }
    assert len(named) > 10 and named <= known


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda each: each["metadata"]["name"])
def test_each_manifest_holds_to_the_kubernetes_schema(manifest):
    assert kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_docker_compose_accepts_the_file():
    if not shutil.which("docker") or subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        pytest.skip("docker compose is not installed")
    command, environment = (
        ["docker", "compose", "config", "--format", "json"],
        os.environ | {"DRIFTGATE_TOKEN": "x" * 16},
    )
    resolved = json.loads(subprocess.run(command, cwd=DEPLOY, env=environment, capture_output=True, check=True).stdout)
    assert {port["host_ip"] for each in resolved["services"].values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }
