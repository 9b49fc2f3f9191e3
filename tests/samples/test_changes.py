"""Changes in mid-stream on real flows, with one seed. `driftgate experiment drift` gives the means of three."""

import pandas as pd
import pytest

import driftgate
from producers.altering.drift import CHANGES

EPOCHS = 4  # a third of the default, to keep these quick


@pytest.fixture(scope="module")
def old_extractor(samples, tmp_path_factory):
    driftgate.train(samples / "cicids2017", folder := tmp_path_factory.mktemp("old"), days="mon-wed", epochs=EPOCHS)
    return folder


@pytest.mark.parametrize("change", CHANGES)
def test_an_altered_friday_is_followed(samples, old_extractor, change):
    drift = {"name": change, "onset": "fri"}
    windows = driftgate.evaluate(samples / "cicids2017", old_extractor, days="thu,fri", drift=drift)["adapted"][
        "windows"
    ]
    assert windows["f1"] >= 0.89 and windows["false_alarm_rate"] <= 0.035


@pytest.mark.parametrize("before", ["Friday*Morning*", "Monday*"])  # that Monday has far less DNS than what follows
def test_the_corrected_extractor_takes_over_in_mid_stream(samples, old_extractor, tmp_path, cli, before):
    old = next((samples / "cicids2017").glob(before))
    days = "monday", "tuesday", "wednesday", "thursday", "friday"
    paths = old, *(samples / f"cicids2017-corrected/{day}.csv.gz" for day in days)
    done = cli("evaluate", *paths, "--sensor", "lab", "--models", old_extractor, "--scores", tmp_path / "s.parquet")
    rows = pd.read_parquet(tmp_path / "s.parquet")
    later = rows[rows.position >= len(pd.read_csv(old))].assign(flagged=lambda own: own.adapted_score > 1)
    benign = later[later.label == "benign"]
    assert "flows changed across most services" in done.err
    assert benign.flagged.sum() <= 300 and benign.flagged[300:].mean() < 0.02
    assert later[later.label == "attack"].flagged.mean() >= 0.9


@pytest.mark.parametrize(("network", "lost_f1", "lost_botnet"), [("h-net", 0.03, 0.1), ("set-net", 0.05, 0.25)])
def test_adapting_does_little_harm_on_the_corrected_friday(samples, tmp_path, network, lost_f1, lost_botnet):
    """That day begins with the botnet, whose first 150 flows pass while `set-net` has no statistics of the sensor."""
    driftgate.train(samples / "cicids2017-corrected", tmp_path, days="mon-wed", epochs=EPOCHS, model=network)
    figures = driftgate.evaluate(samples / "cicids2017-corrected", tmp_path, days="fri")
    adapted, bare = figures["adapted"], figures["classifier"]
    assert adapted["windows"]["f1"] >= bare["windows"]["f1"] - lost_f1
    assert adapted["families"]["Botnet"]["recall"] >= bare["families"]["Botnet"]["recall"] - lost_botnet
