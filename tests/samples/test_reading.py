"""Samples of the public data sets and of live sensors' logs. The counts are those that their notes give."""

import pytest

FOLDERS = {
    "cicids2017": (46_829, 46),
    "cicids2017-thinned": (28_143, 16),
    "cicids2017-corrected": (10_151, 46),
    "unsw-nb15": (82_332, 19),
    "unsw-nb15-raw": (10_000, 19),
    "ciciomt2024": (54_597, 10),
    "bccc2024": (6_576, 46),
}
FILES = {
    "cicflowmeter-java-2017.csv": 37,
    "cicflowmeter-java-v4.csv": 34,
    "cicflowmeter-python-seconds.csv": 24,
    "cicids2017-85-columns-benign.csv": 299,
    "cicids2017-85-columns-ddos.csv": 200,
    "cicids2017-85-columns-xss.csv": 200,
    "cse-cic-ids2018-snake-case.csv": 180,
    "cse-cic-ids2018.csv": 20,
    "suricata-eve.json.gz": 1469,
    "unsw-headerless.csv": 1000,
    "zeek-conn.json": 50,
    "zeek-conn.log": 360,
    "zeek-iot23-conn.log.labeled": 100,
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_data_set_reads_whole(samples, cli, name):
    files = cli("inspect", samples / name, "--json").records()
    assert (sum(each["flows"] for each in files), *{each["coverage"] for each in files}) == FOLDERS[name]
    assert not any(each["labels"]["unknown"] for each in files)


def test_every_dialects_sample_reads_and_the_column_dictionary_is_refused(samples, cli):
    files = {each["path"].rpartition("/")[2]: each for each in cli("inspect", samples / "dialects", "--json").records()}
    assert {name: each["flows"] for name, each in files.items()} == FILES
    assert files["cicids2017-85-columns-ddos.csv"]["start"].startswith("2017-07-07T18:56")
    assert "holds no flows" in cli("inspect", samples / "dialects/unsw-column-dictionary.csv").refusal()


def test_the_audit_agrees_with_bridge(samples, cli):
    fit = [samples / name for name in ("cicids2017", "unsw-nb15", "ciciomt2024")]
    results = cli("audit", *fit, *sorted((samples / "rejected").iterdir()), "--json").records()
    assert [each["accepted"] for each in results] == [True] * 3 + [False] * 3
    assert all("covers 0" in each["reasons"][0] for each in results[3:])
