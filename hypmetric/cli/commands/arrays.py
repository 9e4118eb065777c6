"""``hypmetric arrays``: writing a run's embeddings, distances and curvatures to a NumPy file."""

import argparse
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hypmetric.cli.shared_flags import add_trust_data_flag, add_trust_flag, trusts_code
from hypmetric.errors import require
from hypmetric.experiments.evaluation.arrays import run_arrays
from hypmetric.files.destinations import require_safe_files
from hypmetric.files.outputs import write_output
from hypmetric.runtime.process import quiet_lightning


def main(arguments: Sequence[str]) -> str:
    """Write the arrays, and return their names and shapes."""
    about = "Write the embeddings of a run's test images, and their distances and curvatures to the class prototypes."
    parser = argparse.ArgumentParser("hypmetric arrays", description=about)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run, or its checkpoint")
    add("--output", type=Path, required=True, metavar="FILE", help="a .npz file")
    add("--data", help="a standard set or your own data; by default the run's")
    add("--device", default="auto", help="cpu, cuda or mps; by default a GPU if there is one")
    add_trust_flag(add)
    add_trust_data_flag(add)
    options = parser.parse_args(arguments)
    require(options.output.suffix == ".npz", f"{options.output} would be a NumPy file. End --output in .npz.")
    require_safe_files({"--output": options.output}, [options.run, Path(options.data or "")], [options.run])
    quiet_lightning()
    trusted = {"trust_code": trusts_code(options.trust_code), "trust_data": options.trust_data == "true"}
    arrays, file = run_arrays(options.run, options.data, device=options.device, **trusted), io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    write_output(options.output, file.getbuffer())
    return "\n".join([*(f"{name} {list(array.shape)}" for name, array in arrays.items()), f"Wrote {options.output}"])
