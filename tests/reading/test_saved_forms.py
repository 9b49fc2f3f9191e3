"""The same flows, saved as people save them, and files that hold no flows."""

import gzip
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

import driftgate
from producers.playlist import Playlist, Selection
from tests.support.flows import read


def zipped(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("README.md", "Flows")
        archive.writestr("inner/flows.csv", frame.to_csv(index=False))


def as_text(change):
    return lambda frame, path: path.write_bytes(change(frame.to_csv(index=False)).encode())


def with_dates(form):
    return lambda frame, path: frame.assign(timestamp=pd.to_datetime(frame["timestamp"]).dt.strftime(form)).to_csv(
        path, index=False
    )


FORMS = {
    "semicolons and decimal commas": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda frame, path: frame.to_csv(path, index=False, decimal=","),
    "tabs": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "all quoted": lambda frame, path: frame.to_csv(path, index=False, quoting=1),
    "an index": lambda frame, path: frame.to_csv(path),
    "reordered": lambda frame, path: frame[frame.columns[::-1]].to_csv(path, index=False),
    "Parquet": lambda frame, path: frame.to_parquet(path),
    "JSON lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "gzip": lambda frame, path: frame.to_csv(path, index=False, compression="gzip"),
    "zip": zipped,
    "BOM and CRLF": as_text(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "upper case": as_text(str.upper),
    "spaces": as_text(lambda text: text.replace(",", ", ")),
    "a title": as_text(lambda text: "Flows of the lab, exported\n\n" + text),
    "empty rows": as_text(lambda text: text.replace("\n", "\n\n,,,\n", 50) + "\n\n"),
    "a total row": as_text(lambda text: text + "Total" + ",7" * text.partition("\n")[0].count(",")),
    "negatives in brackets": as_text(lambda text: text.replace(",-1,", ",(1),")),
    "day first": with_dates("%d.%m.%Y %H:%M:%S.%f"),
    "month names": with_dates("%d %b %Y %H:%M:%S.%f"),
}


@pytest.fixture(scope="module")
def clean(week, trained, tmp_path_factory):
    frame, path = pd.read_csv(week / "generated-thursday.csv")[:1000], tmp_path_factory.mktemp("clean") / "flows.csv"
    frame.to_csv(path, index=False)
    alerts = list(driftgate.score(path, trained))
    assert alerts
    return frame, path, alerts


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_same_alerts(form, clean, trained, tmp_path):
    FORMS[form](clean[0], tmp_path / "saved")
    assert list(driftgate.score(tmp_path / "saved", trained)) == clean[2]
    assert (read(tmp_path / "saved").labels.codes == read(clean[1]).labels.codes).all()


def test_standard_input_is_a_path(clean):
    command = [sys.executable, "-m", "driftgate", "inspect", "-", "--json"]
    done = subprocess.run(command, input=gzip.compress(clean[1].read_bytes()), capture_output=True, check=True)
    assert b'"flows":1000,' in done.stdout


HEADER = b"flow_duration,pkt_count_fwd,pkt_count_bwd\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (HEADER, "only a header"),
        (gzip.compress(HEADER + b"1,2,3\n" * 999)[:-20], "truncated"),
        (b"PK\x03\x04" + bytes(40), "zip archive is truncated"),
        (b"PAR1" + bytes(40), "Parquet file is truncated"),
        (bytes(range(256)), "is binary"),
        (HEADER.decode().encode("utf-16"), "UTF-16"),
        (b"name,price\napple,3\n", "holds no flows"),
        (HEADER + b"1" * (2 << 20), "longer than the limit"),
        (b"a," * 600 + HEADER, "limit of 512 columns"),
        (HEADER.replace(b",", b";") + b"1,234;2;3\n", "decimals or thousands"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_without_flows_gets_one_line_with_the_cause(content, cause, tmp_path, cli):
    (tmp_path / "bad").write_bytes(content)
    assert cause in (line := cli("inspect", tmp_path / "bad").refusal()) and "bad" in line


def test_data_sets_are_separate_sensors_unless_one_is_named(week, tmp_path):
    (other := tmp_path / "other.csv").write_text("dur,spkts,dpkts,sttl\n1,2,3,4\n")
    assert list(Playlist([week, other]).sensors) == ["driftgate", "unsw-nb15"]
    assert [len(files) for files in Playlist([week, other], Selection(sensor="one")).sensors.values()] == [6]


def test_shards_keep_each_host_whole_and_lose_no_flow(week):
    batches = [each.flows for each in Playlist([week], Selection(shards=3)) if hasattr(each, "flows")]
    homes = {(host, batch.sensor) for batch in batches for host in batch.headers["src_ip"].tolist()}
    assert sum(map(len, batches)) == 15_000 and len({sensor for _, sensor in homes}) == 3
    assert len(homes) == len({host for host, _ in homes})
