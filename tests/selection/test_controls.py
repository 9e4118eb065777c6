"""Which fits the tuning of the controls makes."""

from dataclasses import asdict

import pytest
import torch

from hypmetric.baselines.mlp import MLPHead
from hypmetric.heads.batches import Examples
from hypmetric.models.settings import ModelSettings
from hypmetric.selection import controls
from hypmetric.selection.search import Trial
from hypmetric.splits.folds import Fold


@pytest.mark.parametrize(("liked", "whole_fits"), [(0.3, [0.2, 0.3]), (0.05, [0.2, 0.3, 0.05])])
def test_a_sample_screens_and_a_setting_beyond_the_grid_is_tried_only_next_to_the_winner(
    monkeypatch, liked, whole_fits
):
    features, labels, fits = torch.randn(90, 4), torch.arange(90) % 3, []
    fit = MLPHead._fit_classes

    def watched(head, points, labels):
        fits.append((head.dropout, len(points)))
        fit(head, points, labels)

    monkeypatch.setattr(MLPHead, "_fit_classes", watched)
    monkeypatch.setattr(controls, "SCREENING_SAMPLE", 30)
    monkeypatch.setattr(Trial, "accuracy", lambda trial: 1 - abs(trial.head.dropout - liked))
    fold = Fold(features, labels, Examples(features, labels, torch.arange(90), torch.arange(90)))
    settings = asdict(ModelSettings(power=1, whiten=0))
    tuned = controls.tune_controls(["mlp"], settings, fold, {}, torch.device("cpu"))["mlp"]
    assert tuned.options["dropout"] == liked
    assert fits == [(0.2, 30)] * 3 + [(dropout, 90) for dropout in whole_fits]
