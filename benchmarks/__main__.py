"""``python -m benchmarks [--device cuda] [--only PART] [--scale]``."""

import argparse

import torch

from benchmarks import head, pipeline, scale
from hypmetric.experiments import process


def main() -> None:
    parser = argparse.ArgumentParser("make bench", description="Measure hypmetric beside its alternatives.")
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--only", choices=["head", "episodes", "extraction", "photos"], help="measure one part")
    parser.add_argument("--scale", action="store_true", help="measure growth and peak memory instead, on the CPU")
    options = parser.parse_args()
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device here.")
    process.keep_freed_memory()  # As the command line does. Both sides of each comparison gain from it.
    print(f"{options.device}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    if options.scale:
        for text in scale.measure():
            print(text, flush=True)
        return
    print(f"{'ours / theirs':<66}{'ours':>10}{'theirs':>10}{'ratio':>13}")
    parts = {"head": head.measure, "episodes": pipeline.episodes, "extraction": pipeline.extraction}
    parts["photos"] = pipeline.photo_encoder
    with torch.no_grad():
        for name in [options.only] if options.only else parts:
            for line in parts[name](options.device):
                print(line, flush=True)
    for line in pipeline.start_up():
        print(line)


if __name__ == "__main__":
    main()
