import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def audited(week, tmp_path, cli):
    def audited(change):
        change(pd.read_csv(week / "generated-wednesday.csv")).to_csv(tmp_path / "flows.csv", index=False)
        [result] = cli("audit", tmp_path / "flows.csv", "--json").records()
        return result

    return audited


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda flows: flows[flows.label == "benign"], "one class"),
        (lambda flows: flows.assign(label="NeedManualLabel"), "no labels"),
        (lambda flows: flows[["flag_syn", "flag_ack", "flag_fin", "label"]], "covers 3 of"),
        (
            lambda flows: flows.assign(iat_max=flows.iat_max.astype(str).mask(flows.index == 7, "?id=1 OR 1=1")),
            "payload",
        ),
    ],
)
def test_an_unfit_set_is_rejected_for_its_reason(audited, change, reason):
    result = audited(change)
    assert not result["accepted"] and [reason in each for each in result["reasons"]] == [True]


def test_a_fit_set_is_accepted_with_its_duplicates_conflicts_and_giveaways(audited):
    def change(flows):
        flows = flows.assign(flag_urg=np.where(flows.label == "benign", 0, 9))
        return pd.concat([flows, flows[:5].assign(label="DoS")])

    plain, result = audited(lambda flows: flows), audited(change)
    assert result["accepted"] and result["duplicates"] == plain["duplicates"] + 5 and result["label_conflicts"] >= 10
    assert "flag_urg" in [each["column"] for each in result["giveaway_columns"]]
