import numpy as np
import pytest

from kneeoa.errors import UserError
from kneeoa.tasks import Task, load_task


@pytest.mark.parametrize(
    ("name", "labels", "names"),
    [
        ("5class", [0, 1, 2, 3, 4], ["KL0", "KL1", "KL2", "KL3", "KL4"]),
        ("3class", [0, 0, 0, 1, 2], ["KL0-2", "KL3", "KL4"]),
        ("2class", [0, 0, 0, 1, 1], ["KL0-2", "KL3-4"]),
        ("oa", [0, 0, 1, 1, 1], ["KL0-1", "KL2-4"]),
    ],
)
def test_mapping(name, labels, names):
    task = load_task(name)
    assert [task.label(grade) for grade in range(5)] == labels
    assert task.names == names


def test_a_coarser_task_sums_probabilities():
    summed = load_task("5class").coarsen(np.array([[0.1, 0.2, 0.3, 0.15, 0.25]]), load_task("oa"))
    assert summed.tolist() == [pytest.approx([0.3, 0.7])]


def test_a_task_that_splits_a_class_is_refused():
    with pytest.raises(UserError, match="finer classes"):
        load_task("3class").coarsen(np.eye(3), load_task("oa"))


@pytest.mark.parametrize("classes", [((0, 1), (3, 4)), ((0, 2), (1, 3, 4)), ((0, 1, 2, 3, 4),)])
def test_impossible_mappings(classes):
    with pytest.raises(UserError, match="grades 0 to 4"):
        Task("mine", classes)
