"""What CICFlowMeter's files really hold."""

import numpy as np
import pytest

from detector.errors import InputError
from detector.flows.batch import iso_time
from detector.flows.vocabulary import COLUMN
from producers.inspection import inspect_file
from producers.playlist import Playlist
from tests.support.flows import read

HEADER = " Flow Duration, Total Fwd Packets, Total Backward Packets,Flow Bytes/s, Label"


@pytest.fixture
def write(tmp_path):
    def write(*lines, name="flows.csv"):
        (tmp_path / name).write_bytes(b"\n".join(each if isinstance(each, bytes) else each.encode() for each in lines))
        return tmp_path / name

    return write


def inspected(path):
    return inspect_file(Playlist([path]).files[0])


def times(path, **options):
    return [iso_time(each)[:19] for each in read(path, **options).flows.headers["time_us"]]


def test_infinity_nan_and_empty_cells_keep_their_flows_and_are_counted(write):
    path = write(HEADER, "1,1,1,Infinity,DDoS", "1,1,1,NaN,DDoS", "1,1,1,,BENIGN", "1,1,1,5,BENIGN")
    assert read(path).flows.values[:, COLUMN["byte_rate"]].tolist() == [0, 0, 0, 5]
    assert inspected(path)["repairs"] == 3


def test_negative_and_huge_values_stay_finite_through_the_scaler(write, scorer):
    flows = read(write(f"Dst Port,{HEADER}", "80.0,-3e10,-1,1e300,-5,BENIGN")).flows
    assert flows.values[0, COLUMN["flow_duration"]] == 0 and flows.headers["dst_port"] == [80]
    assert np.isfinite(scorer.checkpoint.manifest.scaler.scale(flows.values)).all()


def test_an_index_column_and_the_second_header_length_are_passed_over(write):
    path = write(f",Fwd Header Length,Fwd Header Length,{HEADER}", "0,20,99,1,1,1,1,BENIGN")
    assert read(path).flows.values[0, COLUMN["fwd_header_len"]] == 20


def test_labels_may_be_zero_and_one_under_another_name(write):
    assert read(write(HEADER.replace(" Label", "labels"), "1,1,1,1,0", "1,1,1,1,1")).labels.codes.tolist() == [0, 1]


@pytest.mark.parametrize("label", ["NeedManualLabel", "No Label", "my-site-lan", ""])
def test_a_placeholder_label_is_unknown(write, label):
    assert inspected(write(HEADER, f"1,1,1,1,{label}"))["labels"] == {"benign": 0, "attack": 0, "unknown": 1}


def test_every_dash_in_web_attack_gives_one_family(write):
    dashes = [b"\x96", *(each.encode() for each in ("\x96", "\u2013", "\ufffd", "\xef\xbf\xbd", "-"))]
    path = write(HEADER, *(b"1,1,1,1,Web Attack %s XSS" % dash for dash in dashes))
    assert inspected(path)["families"] == {"Web Attack - XSS": 6}


def test_attempted_flows_are_benign_unless_asked_otherwise(write):
    path = write(HEADER, "1,1,1,1,Botnet - Attempted", "1,1,1,1,BENIGN")
    assert read(path).labels.codes.tolist() == [0, 0]
    assert read(path, attempted_is_attack=True).labels.codes.tolist() == [1, 0]


def test_every_row_is_a_flow_or_is_skipped_with_its_line(write):
    rows = ["1,1,1,1,BENIGN", ",,,,", HEADER, "1,1,1", "1,many,1,1,BENIGN", "1,1,1,1,BENIGN,7", "2,1,1,1,DDoS"]
    found = inspected(write(HEADER, *rows))
    assert (found["flows"], found["skipped_rows"]) == (2, 5)
    assert all(f"line {line}" in " ".join(found["skipped"]) for line in range(3, 8))


def test_the_2017_clock_is_day_first_twelve_hour_local_and_unsorted(write):
    path = write(f"Timestamp,{HEADER}", "7/7/2017 3:56,1,1,1,1,DDoS", "4/7/2017 9:05:30,1,1,1,1,BENIGN")
    assert times(path) == ["2017-07-04T12:05:30", "2017-07-07T18:56:00"]


def test_bccc_dates_are_day_first_with_two_or_four_digit_years(write):
    rows = "01/11/2023 12:43:42 PM,1,1,1,1,1,DoS", "12/10/21 9:35,1,1,1,1,0,Benign"
    assert times(write(f"Timestamp,{HEADER},Attack Name", *rows)) == ["2021-10-12T09:35:00", "2023-11-01T12:43:42"]


def test_a_stray_1970_date_takes_its_neighbours_time_and_2018_afternoons_are_afternoons(write):
    rows = "14/02/2018 01:00:00,1,1,1,1,Benign", "10/01/1970 03:04:26,1,1,1,1,Benign"
    assert times(write(f"Timestamp,{HEADER}", *rows)) == ["2018-02-14T13:00:00"] * 2


def test_month_first_dates_are_told_by_their_days_and_a_mixture_is_refused(write):
    rows = [f"Timestamp,{HEADER}", "02/01/2024 10:00,1,1,1,1,0", "02/13/2024 10:00,1,1,1,1,0"]
    assert times(write(*rows))[0] == "2024-02-01T10:00:00"
    with pytest.raises(InputError, match="--date-order"):
        read(write(*rows, "14/02/2024 10:00,1,1,1,1,0"))


def test_files_without_a_clock_play_by_the_day_in_their_names(write, tmp_path):
    names = "Friday-Afternoon-DDos", "Friday-Afternoon-PortScan", "Friday-Morning", "Monday"
    for number, name in enumerate(names):
        write(HEADER, f"{number},1,1,1,BENIGN", f"{number},1,1,1,BENIGN", name=f"{name}.csv")
    assert read(tmp_path).flows.values[::2, COLUMN["flow_duration"]].tolist() == [3, 2, 1, 0]
    assert times(tmp_path, days="mon") == ["2017-07-03T12:00:00", "2017-07-03T16:00:00"]
    found = inspected(tmp_path / "Monday.csv")
    assert found["start"] is None and "0 or 1" in found["notes"][0] and "synthetic" in found["notes"][1]
