"""Each term against a value worked out by hand."""

from math import log

import pytest
import torch

from detector.networks.network import TrainingOutputs
from training.fitting.loop import RECIPES
from training.fitting.losses import balanced_weights, coral, focal, total_loss, weighted_bce

LOGITS, TARGETS = torch.tensor([[0, log(3)], [0, log(3)]]), torch.tensor([1, 0])  # an attack with probability 0.75
WEIGHTS = torch.tensor([2.0, 0.5])
FOCAL = (
    0.5 * 0.25**2.5 * -(0.995 * log(0.75) + 0.005 * log(0.25))
    + 2 * 0.75**2.5 * -(0.995 * log(0.25) + 0.005 * log(0.75))
) / 2
# Covariances [[2, 0], [0, 0]] and [[0, 0], [0, 8]]: a squared distance of 68, over 4 x 2 x 2.
EMBEDDING, DOMAINS, CORAL = torch.tensor([[1.0, 0], [-1, 0], [0, 2], [0, -2]]), torch.tensor([0, 0, 1, 1]), 68 / 16


def test_focal():
    assert focal(LOGITS, TARGETS, WEIGHTS).item() == pytest.approx(FOCAL)
    assert balanced_weights(torch.tensor([0, 0, 0, 1])).tolist() == pytest.approx([2 / 3, 2])


def test_coral_and_its_absence_with_one_data_set():
    assert coral(EMBEDDING, DOMAINS).item() == pytest.approx(CORAL) and coral(EMBEDDING, 0 * DOMAINS) == 0


@pytest.mark.parametrize(
    ("part", "added"),
    [
        ({"expert_logits": (LOGITS, torch.zeros(2, 2))}, 0.3 * (FOCAL + 1.25 * 0.5**2.5 * log(2)) / 2),
        ({"reconstruction": torch.full((2, 1), 5.0)}, 0.05 * (5 - 2) ** 2),
        ({"embedding": EMBEDDING}, 0.5 * CORAL),
    ],
)
def test_each_term_is_added_at_its_weight(part, added):
    windows = torch.tensor([[[1.0], [3.0]]] * 2)
    assert total_loss(TrainingOutputs(LOGITS, **part), windows, TARGETS, DOMAINS, WEIGHTS).item() == pytest.approx(
        FOCAL + added
    )


def test_tad_ids_weighs_an_attack_as_half_the_benign_flows_for_each():
    weights = balanced_weights(torch.tensor([0] * 6 + [1]))  # 6 / (2 x 1)
    expected = -(3 * 0.975 * log(0.75) + 0.025 * log(0.25) + 3 * 0.025 * log(0.75) + 0.975 * log(0.25)) / 2
    assert weighted_bce(LOGITS, TARGETS, weights).item() == pytest.approx(expected)


def test_the_published_schedule_warms_up_for_three_epochs_and_then_follows_a_cosine():
    assert [RECIPES["published"].rate_factor(each) for each in (1.5, 3, 16.5, 30)] == pytest.approx([0.5, 1, 0.5, 0])
