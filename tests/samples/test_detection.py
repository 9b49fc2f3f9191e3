"""Detection on real flows, with one seed. benchmarks/adaptation.py gives the means of three."""

import msgspec
import pandas as pd
import pytest

import driftgate
from benchmarks.adaptation import CASES
from detector.incidents.changes import Changes


@pytest.fixture(scope="module")
def evaluated(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")

    def evaluated(name, run=driftgate.evaluate, **settings):
        case = CASES[name]
        return run(
            case.paths(samples),
            case.models(samples, folder, "h-net", (42,)),
            days=case.days,
            **case.settings,
            **settings,
        )

    return evaluated


@pytest.mark.parametrize(
    ("name", "figure", "least", "most_false_alarms"),
    [
        ("later days", "f1", 0.95, 0.01),
        ("changed extractor", "f1", 0.9, 0.03),
        ("later days, by source", "f1", 0.85, 0.05),
        ("UNSW-NB15, by source", "recall", 0.7, 0.05),
    ],
)
def test_the_default_holds_up_and_is_no_worse_than_its_twin(evaluated, name, figure, least, most_false_alarms):
    adapted, frozen, _ = (each["windows"] for each in evaluated(name).values())
    assert adapted[figure] >= least and adapted["false_alarm_rate"] <= most_false_alarms
    assert adapted["f1"] >= frozen["f1"] - 0.01 and adapted["auc"] >= frozen["auc"] - 0.02


def test_batch_norm_adaptation_alone_cuts_a_changed_extractors_false_alarms(evaluated):
    adapted, frozen, _ = (
        each["windows"] for each in evaluated("changed extractor", threshold=0.5, novelty=False).values()
    )
    assert 5 * adapted["false_alarm_rate"] <= frozen["false_alarm_rate"]


def test_by_host_the_ddos_is_one_incident_apart_from_the_scan_and_few_are_false(evaluated, samples):
    changes, folder = Changes(), samples / "cicids2017-corrected"
    for alert in evaluated("later days, by source", driftgate.score):
        changes.take("alerts", msgspec.json.encode(alert), 0)
    flows = pd.concat(pd.read_csv(folder / f"{day}.csv.gz") for day in ("thursday", "friday"))
    attacks = flows[flows.Label != "BENIGN"].assign(time=lambda own: own.Timestamp.str.replace(" ", "T") + "+00:00")

    def families(group):
        runs = [run.details for run in group.runs.values()]
        held = [
            attacks[(attacks["Src IP"] == run.key) & attacks.time.between(run.flows.start, run.flows.end)]
            for run in runs
        ]
        return pd.concat(held).Label.value_counts()

    found = [families(group) for group in changes.grouping.groups]
    leading = [each.index[0] for each in found if len(each)]
    assert leading.count("DDoS") == leading.count("Portscan") == 1 and {"Botnet", "Infiltration - Portscan"} <= set(
        leading
    )
    assert sum("DDoS" in each for each in found) == 1 and len(found) - len(leading) <= 5


@pytest.mark.parametrize(("rows", "least_recall"), [(3000, 0.95), (5000, 0.8), (8000, 0.8)])
def test_a_baseline_from_unlabelled_unsw_flows_finds_the_later_attacks(samples, tmp_path, rows, least_recall):
    flows = pd.read_csv(next((samples / "unsw-nb15-raw").iterdir()), dtype=str)
    flows.iloc[:rows, :-2].to_csv(tmp_path / "early.csv", index=False)
    flows[rows:].to_csv(tmp_path / "late.csv", index=False)
    driftgate.train_baseline(tmp_path / "early.csv", tmp_path / "m", key="src", epochs=3)
    windows = driftgate.evaluate(tmp_path / "late.csv", tmp_path / "m")["adapted"]["windows"]
    assert windows["recall"] >= least_recall and windows["false_alarm_rate"] <= 0.02


def test_a_baseline_on_zeeks_slots_finds_fridays_scan_and_ddos(samples, tmp_path):
    kept = r"^(Src IP|Dst IP|Timestamp|Flow Duration|Total (Length of )?(Fwd|Bwd) [Pp]ackets?|Label)$"
    for day in ("monday", "friday"):
        pd.read_csv(samples / f"cicids2017-corrected/{day}.csv.gz").filter(regex=kept).to_csv(
            tmp_path / f"{day}.csv", index=False
        )
    driftgate.train_baseline(tmp_path / "monday.csv", tmp_path / "m", epochs=2)
    result = driftgate.evaluate(tmp_path / "friday.csv", tmp_path / "m")["adapted"]
    assert min(result["families"][name]["recall"] for name in ("Portscan", "DDoS")) > 0.9
    assert result["windows"]["false_alarm_rate"] <= 0.03
