"""The reports of runs, sweeps and evaluations, and the layout of W&B's dashboard."""
