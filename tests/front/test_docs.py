"""The manual's examples run, and its links and flags exist."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from detector.flows.batch import iso_time
from detector.flows.labels import LabelledFlows
from detector.suppression.rules import Rules
from detector.wire.flows import Envelope, decode_flows
from driftgate.cli import build_command
from driftgate.cli.options import read_options
from producers.playlist import Playlist, Selection
from tests.support.plugins import examples, install_examples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_python_example_runs(week, tmp_path):
    (tmp_path / "week").symlink_to(week)
    done = subprocess.run(
        [sys.executable, "-c", examples("python.md", "python")[0]], cwd=tmp_path, capture_output=True, text=True
    )
    assert "203.0.113.66" in done.stdout, done.stderr


def test_the_plug_in_example_trains_and_adapts_and_without_it_the_checkpoint_is_refused(week, tmp_path, cli):
    environment = install_examples(tmp_path)
    script = f"""
import driftgate, json
driftgate.train({str(week)!r}, "models", days="mon-wed", model="max-net", epochs=2)
print(json.dumps(driftgate.evaluate({str(week)!r}, "models", days="thu", adapt="halfway", novelty=False)))
"""
    figures = json.loads(
        subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, check=True
        ).stdout
    )
    assert figures["adapted"] != figures["frozen"] and figures["adapted"]["families"]["HTTP flood"]["recall"] > 0.5
    assert "install its plug-in" in cli("score", week, "--models", tmp_path / "models").refusal()


def test_the_example_flow_and_rules_are_accepted():
    [flows] = decode_flows([Envelope(examples("formats.md", "json")[0].encode())]).records
    assert flows.measured().sum() == 17 and len(Rules(examples("own-network.md", "toml")[0]).each) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_take_the_flags_shown(page):
    text, commands = page.read_text(), build_command().commands
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (linked := page.parent / target if target else page).exists()
        assert not heading or f"# {heading.replace('-', ' ')}\n" in linked.read_text().lower().replace(",", "")
    for name, rest in re.findall(rf"(?:driftgate|\./run|`) ?({'|'.join(commands)}) ([^`#\n]*)", text):
        command = getattr(commands[name], "commands", {}).get(rest.partition(" ")[0], commands[name])
        assert set(re.findall(r"--[a-z-]+", rest)) <= {
            "--help",
            *(flag for each in command.params for flag in each.opts + each.secondary_opts),
        }


def test_no_help_page_shows_a_python_type(capsys):
    def pages(command, path):
        yield path
        for name, inner in getattr(command, "commands", {}).items():
            yield from pages(inner, [*path, name])

    for path in pages(root := build_command(), []):
        root([*path, "-h"], prog_name="driftgate", standalone_mode=False)
    shown = capsys.readouterr().out
    assert "--bootstrap-servers" in shown
    assert not re.findall(r"<[a-z].*>", shown)


def test_the_example_columns_map_a_firewalls_table(tmp_path):
    (tmp_path / "firewall.toml").write_text(examples("inputs.md", "toml")[0])
    rows = [
        "Start,Client,Server,Port,Elapsed,Sent,Received,Class",
        "02.03.2026 10:00:00,10.0.0.5,10.0.1.8,443,20,3,5,ok",
    ]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    playlist = Playlist([tmp_path / "table.csv"], Selection(read=read_options(tmp_path / "firewall.toml")))
    [flows] = [each.flows for each in playlist if isinstance(each, LabelledFlows)]
    assert iso_time(flows.headers["time_us"][0]).startswith("2026-03-02T09:00:00")
    assert flows.column("flow_duration").tolist() == [20_000]
