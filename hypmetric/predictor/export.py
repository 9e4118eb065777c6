"""Writing a classifier as ONNX and as a ``torch.export`` program."""

import copy
import io
import json
import logging
import warnings
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.errors import extra_needed, require
from hypmetric.files.outputs import Contents, write_outputs
from hypmetric.files.storage import json_text
from hypmetric.predictor.predictor import Predictor

LARGEST_ONNX = 2**31 - 2**24  # The bytes of one protocol buffer, less some room for the graph.
FITTING = {
    "crop": "scale its short side to `resize`",
    "squash": "scale both its sides to `resize`",
    "pad": "scale its long side to `resize`, surround it with the colour 255 × `mean`",
}


def output_names(predictor: Predictor) -> list[str]:
    """Name the exported outputs. Programs unpack the first two, so there are more only if the policy asks."""
    policy, names = predictor.policy, ["probabilities", "hard"]
    if policy.unknown:
        names += ["unknown", "novelty"]
    if policy.groups or (policy.unknown and predictor.tree.nested):
        names += ["group", "group_probability"]
    return names


def _input_type(predictor: Predictor) -> torch.dtype:
    """Return float32, unless the input features lie so far from 0 that it would lose their differences."""
    origin = torch.tensor(predictor.origin or (), dtype=torch.float64)
    return torch.float32 if origin.equal(origin.float().double()) else torch.float64


class Portable(nn.Module):
    """The predictor with no branch on data: uint8 RGB ``[B, 3, size, size]`` or features ``[B, n]`` → its outputs."""

    origin: Tensor | None

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor = copy.deepcopy(predictor)
        if predictor.encoder is not None:
            predictor.encoder.spec = replace(predictor.encoder.spec, precision="float32")
        self.score, self.names = predictor.scorer(traceable=True), output_names(predictor)
        self.cut = predictor.unknown_above() if "unknown" in self.names else None
        self.measure_novelty = None if self.cut is None else predictor.novelty_measure(traceable=True)
        shifts = predictor.encoder is None and predictor.origin is not None
        self.register_buffer("origin", torch.tensor(predictor.origin, dtype=_input_type(predictor)) if shifts else None)
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        predictor = self.predictor
        features = inputs if predictor.encoder is None else predictor.encoder.of_images(inputs)
        if self.origin is not None:
            features = (features - self.origin).float()
        outputs: tuple[Tensor, ...] = predictor(features, self.score)
        if self.measure_novelty is not None and self.cut is not None:
            novelty = self.measure_novelty(features)
            outputs += (novelty > self.cut, novelty)
        if "group" in self.names:
            outputs += predictor.tree(outputs[0], predictor.policy.confidence)
        return outputs


def description(predictor: Predictor) -> dict[str, Any]:
    """Return the contents of ``model.json``: the class names, the outputs, and how to make the input."""
    dtype = str(_input_type(predictor)).removeprefix("torch.")
    given: dict[str, Any] = {"name": "features", "dtype": dtype, "shape": ["batch", predictor.dim]}
    preprocessing = None
    if predictor.encoder is not None:
        steps = asdict(predictor.encoder.spec.preprocessing)
        given = {"name": "images", "dtype": "uint8", "shape": ["batch", 3, steps["size"], steps["size"]]}
        del steps["origin"]
        deep = "in one of over 8 bits, scale the two values of `value_range` to 0 and 255 and clip it, "
        preprocessing = {
            "steps": f"Turn the image upright, {deep if steps['value_range'] else ''}convert it to RGB, "
            f"{FITTING[steps['fit']]}, and crop the central `size` pixels square. The model itself does what stands "
            "under `inside_model`.",
            **{key: steps.pop(key) for key in ("size", "resize", "interpolation", "fit", "tones", "value_range")},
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
    require(
        predictor.head.can.export, f"The {predictor.settings.head} head cannot be exported. Use `classify --model`."
    )
    size = sum(value.nbytes for value in predictor.state_dict().values() if isinstance(value, Tensor))
    too_large = f"The model has {size / 1e9:.1f} GB of weights, and an ONNX file holds 2.1 GB. Pass --format pt2."
    require("onnx" not in formats or size < LARGEST_ONNX, too_large)
    about, files = description(predictor), dict[str, Contents]()
    features = torch.rand(2, predictor.dim, dtype=_input_type(predictor))
    example = features if predictor.encoder is None else predictor.encoder.probe(2)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    shapes = ({0: torch.export.Dim("batch")},)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # The exporters' notes on their own internals.
        program = torch.export.export(Portable(predictor), (example,), dynamic_shapes=shapes)
        _forget_source_code(program)
        if "pt2" in formats:
            file = io.BytesIO()
            torch.export.save(program, file, extra_files={"model.json": json.dumps(about)})
            files["model.pt2"] = file.getbuffer()
        if "onnx" in formats:
            names: Any = {"input_names": [about["input"]["name"]], "output_names": list(about["outputs"])}
            onnx: Any = torch.onnx.export(program, (example,), dynamic_shapes=shapes, verbose=False, **names)
            onnx.model.metadata_props["hypmetric"] = json.dumps(about)
            for node in onnx.model.graph.all_nodes():
                node.metadata_props.clear()  # The exporter's own stack traces.
            files["model.onnx"] = onnx.model_proto.SerializeToString()
    files["model.json"] = json_text(about)
    # Beside another classifier's description, a model in the other format would be read with the wrong classes.
    described = folder / "model.json"
    same = described.is_file() and described.read_bytes() == json_text(about).encode()
    write_outputs(folder, files, stale=() if same else ("model.pt2", "model.onnx"))
    return [folder / name for name in files]


def _forget_source_code(program: torch.export.ExportedProgram) -> None:
    """Remove each node's stack trace, which holds the paths of this installation."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)
