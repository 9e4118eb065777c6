"""Writing a classifier as ONNX and as a ``torch.export`` program."""

import copy
import json
import logging
import warnings
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.errors import extra_needed
from hypmetric.files.storage import atomic_path, write_json
from hypmetric.predictor.model import Predictor

FITTING = {
    "crop": "scale its short side to `resize`",
    "squash": "scale both its sides to `resize`",
    "pad": "scale its long side to `resize`, surround it with the colour 255 × `mean`",
}


def output_names(predictor: Predictor) -> list[str]:
    """Programs unpack the first two, so there are more only where the policy asks for them."""
    policy, names = predictor.policy, ["probabilities", "hard"]
    if policy.unknown:
        names += ["unknown", "novelty"]
    if policy.groups or (policy.unknown and predictor.tree.nested):
        names += ["group", "group_probability"]
    return names


class Portable(nn.Module):
    """The predictor with no branch on data: uint8 RGB ``[B, 3, size, size]`` or features ``[B, n]`` → its outputs."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor = copy.deepcopy(predictor)
        if predictor.encoder is not None:
            predictor.encoder.spec = replace(predictor.encoder.spec, precision="float32")
        self.score, self.names = predictor.head.scorer(traceable=True), output_names(predictor)
        self.cut = predictor.unknown_above() if "unknown" in self.names else None
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        predictor = self.predictor
        features = inputs if predictor.encoder is None else predictor.encoder.of_images(inputs)
        outputs: tuple[Tensor, ...] = predictor(features, self.score)
        if predictor.novelty is not None and self.cut is not None:
            novelty = predictor.novelty(features)
            outputs += (novelty > self.cut, novelty)
        if "group" in self.names:
            outputs += predictor.tree(outputs[0], predictor.policy.confidence)
        return outputs


def description(predictor: Predictor) -> dict[str, Any]:
    """The class names, and how to make the input."""
    given: dict[str, Any] = {"name": "features", "dtype": "float32", "shape": ["batch", predictor.dim]}
    preprocessing = None
    if predictor.encoder is not None:
        steps = asdict(predictor.encoder.spec.preprocessing)
        given = {"name": "images", "dtype": "uint8", "shape": ["batch", 3, steps["size"], steps["size"]]}
        preprocessing = {
            "steps": f"Turn the image upright, convert it to RGB, {FITTING[steps['fit']]}, and crop the central `size` "
            "pixels square. The model itself does what stands under `inside_model`.",
            **{key: steps.pop(key) for key in ("size", "resize", "interpolation", "fit", "tones")},
            "inside_model": steps | {"mirror": predictor.encoder.spec.mirror},
        }
    outputs: dict[str, Any] = {name: ["batch"] for name in output_names(predictor)}
    outputs["probabilities"] = ["batch", len(predictor.classes)]
    return {
        "format": 1,
        "classes": predictor.classes,
        "input": given,
        "outputs": outputs,
        "preprocessing": preprocessing,
        **({"unknown_above": predictor.unknown_above()} if "unknown" in outputs else {}),
        **({"groups": predictor.tree.names, "confidence": predictor.policy.confidence} if "group" in outputs else {}),
    }


def check_formats(formats: list[str]) -> None:
    """Refuse before any work if a format's libraries are absent."""
    if "onnx" in formats and not (find_spec("onnx") and find_spec("onnxscript")):
        raise extra_needed("Exporting to ONNX", "onnx")


def export(predictor: Predictor, folder: Path, formats: list[str]) -> list[Path]:
    """Write ``model.json``, and ``model.pt2`` and ``model.onnx`` as asked. Each carries the description."""
    about, written = description(predictor), []
    example = torch.rand(2, predictor.dim) if predictor.encoder is None else predictor.encoder.probe(2)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    shapes = ({0: torch.export.Dim("batch")},)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # The exporters' notes on their own internals.
        program = torch.export.export(Portable(predictor), (example,), dynamic_shapes=shapes)
        if "pt2" in formats:
            written.append(folder / "model.pt2")
            with atomic_path(written[-1]) as path, path.open("wb") as file:
                torch.export.save(program, file, extra_files={"model.json": json.dumps(about)})
        if "onnx" in formats:
            written.append(folder / "model.onnx")
            names: Any = {"input_names": [about["input"]["name"]], "output_names": list(about["outputs"])}
            onnx: Any = torch.onnx.export(program, (example,), dynamic_shapes=shapes, verbose=False, **names)
            onnx.model.metadata_props["hypmetric"] = json.dumps(about)
            for node in onnx.model.graph:
                node.metadata_props.clear()  # Stack traces, with the paths of this installation.
            with atomic_path(written[-1]) as path:
                path.write_bytes(onnx.model_proto.SerializeToString())
    write_json(folder / "model.json", about)
    return [*written, folder / "model.json"]
