"""Parsing the name of a joined encoder, which has the form ``network[stage=weight, …] + network@scale[…]``."""

import re
from pathlib import Path
from typing import Final, NamedTuple

from hypmetric.errors import InputError, require

OUTPUT = "out"  # The name of the stage that is the network's usual output.
PROJECTOR = "projector"  # The name of the stage after the hidden layer that pretraining can add.

# This is the default encoder for users' photos.
# Its stages and weights were chosen on the `dev` domains of docs/results.md.
PHOTO_ENCODER = "resnet18_dinov2"
PHOTO_PARTS = "resnet18.a1_in1k[out=0.8, 3=0.4, 2=0.3] + facebook/dinov2-small@0.75[out, 9=0.45]"
PHOTO_FIT: Final = "squash"  # Users' subjects may stand at an edge, which cropping would cut off.
SMALLER = "resnet18_stages"
# The default with a model that also reads the class names. Its features weigh as much as all the others together.
ACCURATE = "accurate"
ACCURATE_PARTS = f"{PHOTO_PARTS} + google/siglip2-base-patch16-224[out=1.5]"

# Short names for joined encoders.
# The second one's weights were chosen on the validation data of CIFAR-100 and CIFAR-FS.
NAMED = {PHOTO_ENCODER: PHOTO_PARTS, SMALLER: "resnet18.a1_in1k[out, 3=0.8, 2=0.5]", ACCURATE: ACCURATE_PARTS}

TIMM_SOURCES = ("hf-hub:", "local-dir:")

_NUMBER = r"(\d*\.?\d+)"
_PART = re.compile(rf"([^\[\]@]+?)\s*(?:@\s*{_NUMBER})?\s*(?:\[([^\[\]]*)\])?")
_STAGE = re.compile(rf"({OUTPUT}|{PROJECTOR}|\d+)\s*(?:=\s*{_NUMBER})?")


class PartName(NamedTuple):
    """One network in the name of a joined encoder."""

    network: str
    scale: float  # The side of this network's input, as a share of the joined encoder's.
    weights: dict[str, float]  # For each stage, the norm that its block of features is given.


def is_joined(name: str) -> bool:
    """Return whether the name asks for several stages or networks. The name of an existing folder never does."""
    marks = r"[+\[\]]" if name.startswith(TIMM_SOURCES) else r"[+\[\]@]"  # In timm's names, a revision follows @.
    is_folder = Path(name.removeprefix("local-dir:")).is_dir()
    return name in NAMED or (bool(re.search(marks, name)) and not is_folder)


def part_names(name: str) -> list[PartName]:
    """Parse a joined encoder's name, or its short name, into its networks."""
    wrong = InputError(f"Cannot read the encoder '{name}'. Write it like this: {PHOTO_PARTS}")
    parts = []
    for text in NAMED.get(name, name).split("+"):
        part = _PART.fullmatch(text.strip())
        if not part:
            raise wrong
        network, scale, stages = part.groups()
        weights = {}
        for item in (OUTPUT if stages is None else stages).split(","):
            stage = _STAGE.fullmatch(item.strip())
            if not stage or stage[1] in weights:
                raise wrong
            weights[stage[1]] = float(stage[2] or 1)
        require(min(weights.values()) > 0, f"The weights in '{name}' must be above 0. Leave such a stage out.")
        require(0 < float(scale or 1) <= 2, f"In '{name}', the number after @ is a share of encoder.size, up to 2.")
        parts.append(PartName(network, float(scale or 1), weights))
    return parts
