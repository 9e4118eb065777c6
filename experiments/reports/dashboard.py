"""The layout of the W&B workspace in which the shipped sweeps are compared."""

from importlib import import_module
from typing import Any

from hypmetric.errors import extra_needed

SWEPT = ("variant", "model.projection", "model.curvature", "model.rank", "model.threshold", "model.head")
CURVES = (
    *("train/loss", "val/accuracy", "train/hard_ratio", "val/hard_ratio"),
    *("val/easy_accuracy", "val/hard_accuracy", "val/curvature"),
)
FIGURES = (  # Those of a run's page, in its order.
    *("gains", "hard_ratio", "curvature", "curvature_training", "curvature_tree", "low_rank", "hard_cases"),
    *("wrong", "disk", "training", *(f"tsne_level_{level}" for level in range(4)), "tsne"),
)


def workspace(entity: str, project: str) -> Any:
    """Build the workspace without contacting W&B. Its ``save`` method uploads it."""
    try:
        panels, views = import_module("wandb_workspaces.reports.v2"), import_module("wandb_workspaces.workspaces")
    except ImportError as error:
        raise extra_needed("The dashboard", "dashboard") from error

    def against(setting: str) -> list[Any]:
        measures = ("test/accuracy", "cost/ms_per_unit", "cost/memory_mb")
        return [panels.ScatterPlot(title=m, x=panels.Config(setting), y=panels.SummaryMetric(m)) for m in measures]

    bars = [panels.BarPlot(title=name, metrics=[name]) for name in ("validate/accuracy", "test/accuracy", "test/gain")]
    columns = [*map(panels.Config, SWEPT), panels.SummaryMetric("validate/accuracy")]
    parallel = panels.ParallelCoordinatesPlot(columns=[panels.ParallelCoordinatesPlotColumn(metric=c) for c in columns])
    sections = {
        "Ablations": [*bars, parallel, panels.WeavePanelSummaryTable(table_name="heads")],
        "Rank": against("model.rank"),
        "Threshold": against("model.threshold"),
        "Training": [panels.LinePlot(title=name, x="trainer/global_step", y=[name]) for name in CURVES],
        "Figures": [panels.MediaBrowser(media_keys=[f"figures/{name}"]) for name in FIGURES],
    }
    shown = [views.Section(name=name, panels=contents, is_open=True) for name, contents in sections.items()]
    return views.Workspace(entity=entity, project=project, name="hypmetric ablations", sections=shown)
