"""The generated situations that turn on order or on a wrapper, with the right results that their README gives."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest

from detector.flows.batch import iso_time
from detector.flows.outcomes import Outcome, outcomes_of
from producers.dialects.user_columns import NO_COLUMNS, UserColumns
from tests.support.flows import read

MEDIUM = 2
FIRST_FLOWS = {
    **dict.fromkeys(("aws-firehose.json", "aws-console.csv", "aws-subscription.json"), (3, 1160, 4312)),
    **dict.fromkeys(("aws-v5-no-header.log", "ecs-search.json", "right-already/ocsf.json"), (3, 1160, 4312)),
    **dict.fromkeys(("gcp-explorer.csv", "ecs-kibana.csv", "fortigate.log"), (3, 900, 4000)),
    "thousands-points.csv": (5, 1160, 4312),
}
THREE_ATTACKS = (
    *("newest-first", "bucket-tree", "shuffled-batches"),
    *(f"right-already/{name}" for name in ("aws-bucket-tree", "aws-by-interface", "per-interface-files")),
)


@pytest.fixture
def flows_of(samples):
    def flows_of(name):
        path = samples / "situations" / name
        columns = samples / "situations" / f"{path.stem}.toml"
        return read(path, columns=UserColumns.read(columns) if columns.exists() else NO_COLUMNS).flows

    return flows_of


@pytest.fixture
def written(samples, tmp_path):
    def written(name):
        subprocess.run([sys.executable, "-B", samples / f"situations/{name}.py", tmp_path / "log"], check=True)
        return tmp_path / "log"

    return written


def first_of(flows):
    return len(flows), flows.column("byte_count_fwd")[0], flows.column("byte_count_bwd")[0]


@pytest.mark.parametrize("name", FIRST_FLOWS)
def test_a_wrapped_file_gives_its_flows(flows_of, name):
    assert first_of(flows_of(name)) == FIRST_FLOWS[name]


def test_ocsf_reads_as_nested_parquet(samples, flows_of, tmp_path):
    events = (samples / "situations/right-already/ocsf.json").read_text().splitlines()
    pyarrow.parquet.write_table(pa.Table.from_pylist(list(map(json.loads, events))), tmp_path / "ocsf.parquet")
    assert first_of(flows_of(tmp_path / "ocsf.parquet")) == (3, 1160, 4312)


def test_files_without_counts_or_a_plain_clock_give_all_their_flows(samples, flows_of, cli):
    assert len(flows_of("azure-nsg-v1.json")) == 2
    assert iso_time(flows_of("akvorado.csv").headers["time_us"][0]).startswith("2026-03-02T00:01:42")
    assert [iso_time(each)[5:10] for each in flows_of("pfsense.log").headers["time_us"]] == ["03-02"] * 60
    assert outcomes_of(flows_of("hubble.json")).tolist() == [Outcome.REFUSED] * 40
    hubble = samples / "situations/hubble.json"
    [incident] = cli("hunt", hubble, "--columns", hubble.with_suffix(".toml"), "--json").records()
    assert "40 hosts" in incident["title"]


@pytest.mark.parametrize("name", THREE_ATTACKS)
def test_three_attacks_are_found_quietly_in_any_order(written, cli, name):
    done = cli("hunt", written(name), "--json")
    found = sorted((each["title"].split()[0], each["severity"]) for each in done.records())
    assert found == [("10.1.0.11", MEDIUM), ("10.1.0.12", MEDIUM), ("192.0.2.50", MEDIUM)] and "warning" not in done.err


def test_hourly_files_with_long_connections_keep_their_beacon(written, cli):
    assert any(
        "203.0.113.77:443 288 times" in each["title"]
        for each in cli("hunt", written("hourly-files"), "--json").records()
    )


def test_records_shuffled_within_batches_are_all_paired(written):
    flows = read(written("shuffled-batches")).flows
    assert (len(flows), (flows.column("pkt_count_bwd") == 0).sum()) == (2831, 120)
