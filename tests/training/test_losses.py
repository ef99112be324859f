import math

import pytest
import torch
from torch.nn import functional as F

from kneeoa import Corn, CornHead
from kneeoa.training.losses import ordinal_cross_entropy

LABELS = torch.tensor([0, 1, 2, 3, 3, 1])
OUTPUTS = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))


def test_the_head_chains_conditional_probabilities():
    found = CornHead()(torch.tensor([[0.8, 0.5, 0.25]]).logit()).exp()
    assert found[0].tolist() == pytest.approx([0.2, 0.4, 0.3, 0.1])


def test_corn_is_the_mean_over_the_questions_asked():
    questions = [
        F.binary_cross_entropy_with_logits(OUTPUTS[i, k], (label > k).float())
        for i, label in enumerate(LABELS)
        for k in range(3)
        if label >= k
    ]
    for targets in (LABELS, F.one_hot(LABELS).float()):
        assert Corn()(CornHead()(OUTPUTS), targets) == pytest.approx(
            sum(questions) / len(questions)
        )


def test_the_ordinal_term_is_a_binary_cross_entropy_on_the_cumulative_probabilities():
    logits, labels = torch.tensor([[0.2, 0.5, 0.3]]).log(), torch.tensor([1])
    expected = -math.log(0.5) + 0.5 * -(math.log(1 - 0.2) + math.log(0.7)) / 2
    for targets in (labels, torch.tensor([[0.0, 1.0, 0.0]])):
        assert float(ordinal_cross_entropy(logits, targets, 0, 0.5)) == pytest.approx(expected)
