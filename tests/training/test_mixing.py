import pytest
import torch

from kneeoa.training.mixing import mix


@pytest.mark.parametrize("count", [2, 7, 24])
def test_an_image_and_its_label_are_blended_alike(count):
    torch.manual_seed(0)
    labels = torch.arange(count) % 5
    images = torch.eye(5)[labels].view(count, 1, 1, 5)  # Each shows its own label.
    mixed, targets = mix(images, labels, 5, alpha=1.0)
    torch.testing.assert_close(mixed.flatten(1), targets)
    torch.testing.assert_close(targets.sum(1), torch.ones(count))
    assert targets.argmax(1).tolist() == labels.tolist()
    assert targets.amax(1).min() < 0.95


def test_partners_are_seldom_more_than_a_class_away():
    torch.manual_seed(0)
    labels = torch.arange(2400) % 5
    _, targets = mix(torch.zeros(2400, 1, 1, 1), labels, 5, alpha=1.0)
    far = (torch.arange(5) - labels[:, None]).abs() > 1
    # Partners drawn at random would be that far away 48% of the time.
    assert ((targets * far).sum(1) > 0).float().mean() < 0.3
