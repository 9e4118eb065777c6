"""Turning class names into vectors, with the text half of the SigLIP model whose image half is in an encoder."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hypmetric.encoders.encoder import Encoder, EncoderSpec
from hypmetric.encoders.join_names import ACCURATE, OUTPUT
from hypmetric.encoders.networks.published import load_whole
from hypmetric.encoders.photo_cache import CachedPhoto, PhotoCache
from hypmetric.errors import InputError, first_line
from hypmetric.readers.spellings import in_words
from hypmetric.runtime.console import log

TOKENS = 64  # SigLIP was trained on lower-case text that is padded to this length, and it reads the last token.
BATCH = 32


class TextModel(NamedTuple):
    """A model's name, and the column of an encoder's features at which its image features start."""

    name: str
    start: int


def caption(name: object, description: str = "") -> str:
    """Return the sentence that stands for a class. A name with no letters tells nothing beside a description."""
    words = [in_words(name)] if not description or any(map(str.isalpha, str(name))) else []
    return f"this is a photo of {', '.join(filter(None, [*words, description.lower().rstrip('.')]))}."


def _has_text(spec: EncoderSpec) -> bool:
    return spec.library == "transformers" and spec.options.get("model_type") == "siglip"


def text_model_of(encoder: Encoder) -> TextModel:
    """Return the model in the encoder that can read text, or raise ``InputError``."""
    if _has_text(encoder.spec):
        return TextModel(encoder.spec.name, 0)
    stages = [(part["spec"], stage) for part in encoder.spec.options.get("parts", ()) for stage in part["weights"]]
    for block, (spec, stage) in enumerate(stages):
        if stage == OUTPUT and _has_text(EncoderSpec.from_dict(spec)):
            return TextModel(spec["name"], sum(width for width, _ in encoder.blocks[:block]))
    remedy = f"Use the encoder '{ACCURATE}' or another SigLIP model, or give only examples."
    raise InputError(f"The encoder {encoder.spec.name} has no text model, so it cannot read class names. {remedy}")


@torch.no_grad()
def _read(name: str, captions: list[str]) -> Tensor:
    """Run the text model on ``C`` captions, and return ``[C, d + 1]`` as ``caption_vectors`` describes it."""
    import transformers

    log.info("Reading the new class names with %s.", name)
    try:
        tokenizer, model = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False), load_whole(name)
        tokens = tokenizer(captions, padding="max_length", max_length=TOKENS, truncation=True)["input_ids"]
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # With no files, transformers makes an empty one.
            raise FileNotFoundError("its tokenizer is missing.")
    except Exception as error:
        remedy = "New class names need the whole model. Check its files and the network connection."
        raise InputError(f"Cannot load the text model of '{name}': {first_line(error)} {remedy}") from error
    vectors = torch.cat([model.text_model(input_ids=some).pooler_output for some in torch.tensor(tokens).split(BATCH)])
    return torch.cat([normalize(vectors) * model.logit_scale.exp(), model.logit_bias.expand(len(captions), 1)], 1)


def caption_vectors(encoder: Encoder, captions: Sequence[str]) -> dict[str, Tensor]:
    """Return a vector ``[d + 1]`` for each caption. The text model is loaded only for those that the cache lacks.

    The model's own logit for a photo is the product of its normalised image features ``[d]`` with the vector's first
    ``d`` values, plus the last value.
    """
    name, cache = text_model_of(encoder).name, PhotoCache(encoder, torch.device("cpu"))
    known = cache.read(captions)  # A caption cannot be mistaken for a photo's hash.
    new = [text for text in dict.fromkeys(captions) if text not in known]
    if new:
        fresh = {text: CachedPhoto(vector, []) for text, vector in zip(new, _read(name, new), strict=True)}
        cache.write(fresh)
        known |= fresh
    return {text: known[text].features for text in captions}
