"""``predictions.csv``, the output of ``hypmetric predict``."""

from pathlib import Path
from typing import Any

import torch

from hypmetric.datamodules.corpus import Corpus
from hypmetric.files.outputs import write_output
from hypmetric.files.spreadsheet import csv_file
from hypmetric.runtime import distributed


def write_predictions(batches: Any, corpus: Corpus, folder: Path) -> Path:
    """Write one row for each test query, from the ``predict_step`` outputs of every process."""
    everyone = [batch for share in distributed.on_all(lambda: batches) for batch in share]
    columns = {name: torch.cat([batch[name].cpu() for batch in everyone]).tolist() for name in everyone[0]}
    episodic = "episode" in columns
    predicted = corpus.labels[columns["like"]] if episodic else columns["class"]
    keys = zip(columns["episode"] if episodic else [0] * len(predicted), columns["row"], strict=True)
    unique = dict(zip(keys, zip(predicted, columns["probability"], strict=True), strict=True))
    names = {row: corpus.name(row) for row in set(columns["row"])}
    rows = [
        (episode, names[row], corpus.classes[label], f"{probability:.4f}", corpus.classes[corpus.labels[row]])
        for (episode, row), (label, probability) in sorted(unique.items())
    ]
    path = folder / "predictions.csv"
    table = [("episode", "path", "label", "probability", "true_label"), *rows]
    distributed.on_first(lambda: write_output(path, csv_file(row[0 if episodic else 1 :] for row in table)))
    return path
