"""A confident, lasting finding reaches the queue, and a weak one opens no incident. The traffic is generated."""

from dataclasses import replace

import numpy as np
import pytest

from detector.analysers.finding import HIGH, LOW, MEDIUM
from detector.analysers.window.strength import Strength, confidence_of, severity_of, strength_of
from detector.flows.batch import SECOND_US
from detector.flows.labels import LabelledFlows, Labels
from detector.inference.scorer import Scorer
from detector.models.folder import ModelFolder
from detector.pipeline.detector import Detector
from detector.pipeline.snapshot import Snapshot
from detector.settings import Settings
from detector.state.sections import Section
from driftgate.offline import ranked, register_of
from producers.generated import HTTP_FLOOD, THEFT, generate_day
from tests.support.flows import END, stream, traffic
from training.fitting.baseline import BaselinePlan, train_baseline


@pytest.mark.parametrize(
    ("windows", "confident", "peak", "seconds", "strength", "severity"),
    [
        (31, 8, 3.9, 3600, Strength.WEAK, LOW),
        (31, 9, 2.0, 0, Strength.MODERATE, LOW),
        (1, 1, 4.0, 0, Strength.MODERATE, LOW),
        (32, 0, 1.1, 30, Strength.MODERATE, LOW),
        (255, 0, 1.1, 29, Strength.WEAK, LOW),
        (256, 0, 1.1, 0, Strength.MODERATE, LOW),
        (5000, 31, 9.0, 3600, Strength.MODERATE, LOW),
        (255, 255, 9.0, 29, Strength.MODERATE, LOW),
        (32, 32, 2.0, 30, Strength.STRONG, MEDIUM),
        (5000, 255, 9.0, 30, Strength.STRONG, MEDIUM),
        (256, 256, 2.0, 0, Strength.STRONG, HIGH),
    ],
)
def test_each_step_and_its_near_miss(windows, confident, peak, seconds, strength, severity):
    assert strength_of(windows, confident, peak, seconds * SECOND_US) == strength
    assert severity_of(strength, confident) == severity


def test_a_less_confident_window_counts_in_part():
    assert confidence_of(np.array([1.0, 1.5, 2.0, 9.0])).tolist() == [0, 25, 100, 100]


@pytest.fixture(scope="module")
def baseline():
    flows = stream(traffic(6000, seed=5))
    played = [LabelledFlows(flows, Labels.unknown(len(flows)))]
    return Scorer(train_baseline(played, len(flows), "sensor", [], BaselinePlan(has_network=False)), "cpu")


@pytest.mark.parametrize(("flows", "step_us", "severity"), [(400, 10**6, MEDIUM), (60, 10**6, LOW), (400, 10**4, LOW)])
def test_one_score_alone_queues_a_run_beside_the_analysers_unless_it_is_short_or_a_burst(
    baseline, flows, step_us, severity
):
    attack = traffic(flows, replace(THEFT, packets=(9, 3), destination="10.0.3.3"))
    played = stream(traffic(1000), attack, traffic(200, seed=1), step_us=step_us)
    alerts = Detector(baseline, Settings(behaviour=True)).process([played, END]).alerts
    [incident] = ranked(register_of(alerts))
    assert alerts[-1].alert.severity == severity
    assert (incident.kinds, incident.reason, incident.severity) == (["unusual"], "novelty", severity)
    assert incident.hosts[0] == THEFT.source


@pytest.mark.parametrize(("peak", "confident"), [(1.9, 0), (2.0, 16)])
def test_a_run_that_a_release_stored_is_graded_by_its_peak(scorer, peak, confident):
    detector = Detector(scorer, Settings())
    detector.process([stream(traffic(600), traffic(200, HTTP_FLOOD))])
    sections = dict(detector.save().sections)
    stored = Section("window.runs", [dict] * 2).decode(sections["window.runs@lab"])
    [run] = stored["open"].values()
    run |= {"windows": 16, "peak": peak, "both_fired": True}
    del run["confident_windows"]
    detector.load(Snapshot(sections | {"window.runs@lab": Section("window.runs", [dict]).encode(stored)}))
    run = Section("window.runs", [dict] * 2).decode(detector.save().sections["window.runs@lab"])["open"][b""]
    assert run["confident_windows"] == confident and "both_fired" not in run


def test_hunt_counts_weak_findings_and_lists_them_on_request(cli, h_net, tmp_path):
    generate_day(3, 0, 900).to_pandas().to_csv(day := tmp_path / "day.csv", index=False)
    ModelFolder(tmp_path / "models").publish(h_net.checkpoint)
    hunt = "hunt", day, "--models", tmp_path / "models", "--key", "src"
    assert "opened no incident" in cli(*hunt, "--json").err
    brief = cli(*hunt).out
    assert "opened no incident" in " ".join(brief.split()) and "\nweak  " not in brief
    assert "\nweak  " in cli(*hunt, "--all").out
