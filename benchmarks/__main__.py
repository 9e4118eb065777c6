"""``python -m benchmarks [--device cuda] [--only PART...] [--scale]``."""

import argparse
import gc
from collections.abc import Callable, Iterable

import torch

from benchmarks import estimator, head, label_server, methods, pipeline, pretraining, scale, scaling_out
from hypmetric.errors import InputError
from hypmetric.runtime import process
from hypmetric.runtime.devices import choose_device, describe

PARTS: dict[str, Callable[[torch.device], Iterable[object]]] = {
    "head": head.measure,
    "episodes": pipeline.episodes,
    "adaptive": pipeline.adaptive_episodes,
    "methods": methods.measure,
    "extraction": pipeline.extraction,
    "pretraining": pretraining.measure,
    "photos": pipeline.photo_encoder,
    "fit": estimator.fitting,
    "one_photo": estimator.one_photo,
    "large_photos": estimator.large_photos,
    "label": label_server.measure,
    "start": pipeline.start_up,
    "sweep": scaling_out.sweep,
    "growing": scaling_out.growing,
}


def main() -> None:
    parser = argparse.ArgumentParser("make bench", description="Measure hypmetric beside its alternatives.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="measure some parts")
    parser.add_argument("--scale", action="store_true", help="measure growth and peak memory instead, on the CPU")
    parser.add_argument("--million", action="store_true", help="encode a million images instead, on the CPU")
    options = parser.parse_args()
    try:
        device = choose_device(options.device)
    except InputError as error:
        parser.error(str(error))
    process.keep_freed_memory()  # As the command line does. Both sides of each comparison gain from it.
    print(f"{describe(device)}, PyTorch {torch.__version__}")
    if options.scale or options.million:
        process.collect_less_often()
        gc.freeze()
        for text in scaling_out.large_sets() if options.million else scale.measure():
            print(text, flush=True)
        return
    print(f"{'ours / theirs':<66}{'ours':>10}{'theirs':>10}{'ratio':>13}")
    with torch.no_grad():
        for name in options.only:
            for line in PARTS[name](device):
                print(line, flush=True)


if __name__ == "__main__":
    main()
