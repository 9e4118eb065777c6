"""Dividing examples fairly: folds and episodes that keep groups and near-duplicates on one side."""
