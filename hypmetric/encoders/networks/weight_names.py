"""Translating the names of a Hugging Face model's weights, which change between versions of ``transformers``.

Every version can read the names under which a model was published, so those are the names that we store.
"""

import threading
from typing import Any

import torch

from hypmetric.formats.older_weight_names import Weights, published_names

# Hold this while building a model. ``transformers`` swaps PyTorch's initialisers during that time, and two threads that
# overlapped would leave them swapped.
BUILDING = threading.RLock()


def as_published(model: Any, weights: Weights) -> Weights:
    """Rename the model's weights from their names in memory to the published ones."""
    from transformers import PreTrainedModel
    from transformers.core_model_loading import revert_weight_conversion

    reverted = revert_weight_conversion(model, weights) if isinstance(model, PreTrainedModel) else weights
    return {name.removeprefix("vision_model."): value for name, value in reverted.items()}


def as_in_memory(model: Any, stored: Weights) -> Weights:
    """Rename stored weights of any format to the names that the model has now. Missing weights stay missing."""
    own = model.state_dict()
    if stored.keys() == own.keys():
        return stored
    weights = published_names(model.config.model_type, stored)
    # These are tables of indices, which are never learned.
    tables = {name: value for name, value in own.items() if not value.is_floating_point()}
    if not own.keys() <= weights.keys() | tables.keys():
        weights = _converted(model, weights)
    return tables | {name: value for name, value in weights.items() if name in own}


def _converted(model: Any, published: Weights) -> Weights:
    """Rename published weights to their names in memory.

    ``transformers`` does that only while it loads a model, so this loads a second model and takes its state dict.
    """
    from transformers.utils import logging

    with BUILDING:
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()  # It would report the pooler that we leave out.
        logging.disable_progress_bar()
        try:
            other, report = type(model).from_pretrained(
                None, config=model.config, state_dict=published, dtype=torch.float32, output_loading_info=True
            )
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
    return {name: value for name, value in other.state_dict().items() if name not in report["missing_keys"]}
