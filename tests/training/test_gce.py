import math

import pytest
import torch

from kneeoa.training.gce import GradualCrossEntropy

# The true class gets probability 1/2 and 1/4 in the first batch, then 1/8 and 1/2.
BATCHES = [torch.tensor([[p, 1 - p] for p in ps]).log() for ps in ((0.5, 0.25), (0.125, 0.5))]
LABELS = torch.zeros(2, dtype=torch.long)
LN2 = math.log(2)


def epoch(gce):
    gce.start_epoch(10)
    losses = []
    for logits in BATCHES:
        losses.append(float(gce(logits, LABELS)))
        gce.end_batch()
    return losses


def test_eq_7_to_9():
    gce = GradualCrossEntropy(label_smoothing=0.3)
    epoch(gce)
    assert gce.uncorrected == pytest.approx(7 * LN2 / 10)
    assert gce.delta == 2.5
    assert gce.value == pytest.approx(7 * LN2 / 4)
    # The losses 1, 2, 3, 1 (times ln 2) have variance 11/16.
    assert gce.error_of_change(2) == pytest.approx(LN2 * math.sqrt(11 / 16 * (1 / 2 - 1 / 4)))


def test_the_two_gradients():
    assert epoch(GradualCrossEntropy("mean")) == pytest.approx([1.5 * LN2, 2 * LN2])
    assert epoch(GradualCrossEntropy("delta")) == pytest.approx([5 * 1.5 * LN2, 2.5 * 2 * LN2])
