"""The command line, the Python API and the demo, as a user meets them."""

import os
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pyarrow as pa
import pytest

import driftgate
from driftgate.cli import build_command
from driftgate.cli.options import connection
from producers.generated import HTTP_FLOOD, UDP_FLOOD
from tests.support.processes import Process, fetch, until


def test_help_loads_no_heavy_library():
    script = "import sys; from driftgate.cli import build_command; build_command(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in loaded and not {"torch", "pandas", "pyarrow", "confluent_kafka"} & set(loaded)


@pytest.mark.parametrize("name", ["train", "evaluate", "replay", "detect", "monitor", "demo"])
def test_help_shows_each_flag_whole_on_a_narrow_terminal(name, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli(name, "--help").out
    assert all(flag in shown for each in build_command().commands[name].params for flag in each.opts if "-" in flag)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--adapt", "magic"], "unknown policy"),
        (["--threshold", "7"], "between 0 and 1"),
        (["--false-alarm-budget", "0"], "above 0"),
        (["--models", "nowhere"], "holds no model"),
        (["--model-version", "9"], "no version 9"),
        (["--suppress", "nowhere.toml"], "nowhere.toml"),
        (["--colour"], "--colour"),
        (["nowhere.csv"], "no such file"),
    ],
)
def test_a_mistake_gives_one_line(flags, cause, week, trained, cli):
    assert cause in cli("score", week, "--models", trained, *flags).refusal()


def test_options_come_from_the_environment_too(week, trained, cli, monkeypatch):
    monkeypatch.setenv("DRIFTGATE_MODELS", str(trained))
    monkeypatch.setenv("DRIFTGATE_ADAPT", "off")
    assert {each["driftgate"]["adaptation"] for each in cli("score", week, "--days", "thu").records()} == {"off"}


def test_labels_reach_no_label_free_result(week, trained, tmp_path):
    flows = pd.read_csv(week / "generated-thursday.csv")
    flows.to_csv(tmp_path / "true.csv", index=False)
    flows.assign(label=flows.label.to_numpy()[::-1]).to_csv(tmp_path / "false.csv", index=False)
    assert (
        list(driftgate.score(tmp_path / "true.csv", trained))
        == list(driftgate.score(tmp_path / "false.csv", trained))
        != []
    )


def test_evaluate_keeps_results_with_labels_apart_and_its_report_keeps_names_as_text(week, trained, tmp_path, cli):
    flags = "--days", "thu", "--models", trained, "--json", "--sensor", "=<i>$x$"
    [plain] = cli("evaluate", week, *flags).records()
    [full] = cli(
        "evaluate", week, *flags, "--compare", "batch", "--label-delay", 100, "--report", tmp_path / "r.html"
    ).records()
    assert set(plain) == {"adapted", "frozen", "classifier", "provenance"}
    assert set(full) == {*plain, "compared", "comparisons", "with_labels"}
    assert full["adapted"] == plain["adapted"] and full["with_labels"]["adapted"]["windows"]["count"] == 743
    assert "<svg" in (page := (tmp_path / "r.html").read_text()) and "<i>" not in page
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF") and set(pd.read_csv(tmp_path / "r.csv").sensor) == {
        "'=<i>$x$"
    }


def test_text_from_flows_cannot_steer_the_terminal(tmp_path, cli):
    (tmp_path / "flows.csv").write_text("flow_duration,pkt_count_fwd,pkt_count_bwd,label\n1,1,1,[red]DoS\x1b[2J\n")
    assert "[red]DoS\\x1b[2J" in cli("inspect", tmp_path / "flows.csv").out


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table])
def test_the_api_takes_tables_in_pieces_and_gives_the_alerts_of_score(convert, week, trained):
    frame, model = pd.read_csv(week / "generated-thursday.csv"), driftgate.load(trained, key="src")
    alerts = [alert for start in range(0, 3000, 700) for alert in model.feed(convert(frame[start : start + 700]))]
    assert alerts + model.finish() == list(driftgate.score(week, trained, days="thu", key="src")) != []
    with pytest.raises(driftgate.InputError, match="holds no flows"):
        model.feed(pd.DataFrame({"price": [3]}))


def test_the_demo_brings_everything_up_and_ctrl_c_leaves_no_process(tmp_path):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, as by a script's background job
    demo = Process(tmp_path, "demo", start_new_session=True)
    signal.signal(signal.SIGINT, before)
    try:
        address = demo.says(r"page is at (\S+)")[1]
        until(lambda: "Summary" in demo.printed() or demo.popen.poll() is not None, 240)
        children = psutil.Process(demo.popen.pid).children(recursive=True)
        assert len(children) >= 2 and b'"incident_id"' in fetch(f"{address}api/state").read()
        os.killpg(demo.popen.pid, signal.SIGINT)
        done = demo.wait()
    finally:
        demo.stop()
    assert done.status == 0 and "Traceback" not in done.err and not any(each.is_running() for each in children)
    assert "12,000 flows replayed and all scored" in done.out and "by version 2" in done.out and "frozen" in done.out
    assert "model version 2 is promoted" in done.err and "published set-net" in done.err
    queue = [line for line in done.out.splitlines() if line.startswith(("high ", "medium "))]
    assert any(HTTP_FLOOD.source in line for line in queue), "Thursday's flood"
    assert any(f"flows mostly to {UDP_FLOOD.destination}" in line for line in queue), "Friday's, from many hosts"


def test_an_explicit_broker_wins_over_a_properties_file(tmp_path):
    (path := tmp_path / "client.properties").write_text("# production\nbootstrap.servers = elsewhere:1\n")
    servers = [connection(given, properties_file=path).cluster.bootstrap_servers for given in (None, "localhost:9092")]
    assert servers == ["elsewhere:1", "localhost:9092"]
