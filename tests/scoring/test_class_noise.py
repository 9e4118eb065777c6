"""The interval over the test classes, against the spread over many choices of them."""

import torch

from hypmetric.scoring.class_noise import class_effects, class_interval


def episodes_on_new_classes():
    """Return the labels and the nearest centre's answers, in 150 five-way episodes of 20 random classes."""
    centres, spreads = torch.randn(20, 6), 0.4 + torch.rand(20, 1)
    chosen = torch.rand(150, 20).argsort(1)[:, :5]
    labels = chosen.repeat(1, 8)
    queries = centres[labels] + spreads[labels] * torch.randn(*labels.shape, 6)
    return labels, chosen.gather(1, torch.cdist(queries, centres[chosen]).argmin(-1))


def test_it_holds_the_mean_over_all_choices_of_classes_about_as_often_as_it_says():
    torch.manual_seed(0)
    tests = [episodes_on_new_classes() for _ in range(300)]
    accuracies = torch.tensor([100 * (labels == answers).double().mean() for labels, answers in tests])
    widths = torch.tensor([class_interval(class_effects(*test)) for test in tests])
    assert 0.92 < ((accuracies - accuracies.mean()).abs() < widths).double().mean() < 0.99


def test_unknown_queries_do_not_count_and_two_classes_have_no_interval():
    labels, answers = torch.tensor([[3, 3, 7, 7, -1]]), torch.tensor([[3, 7, 7, 7, 3]])
    assert class_effects(labels, answers).tolist() == [0.5, 0.5]
    assert class_interval(class_effects(labels, answers)) is None
