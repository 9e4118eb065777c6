"""A finished classifier: fitting one to examples, its answers, and its export."""

from hypmetric.predictor.model import Calibration, Predictor

__all__ = ["Calibration", "Predictor"]  # Pickles of the first release look for these two here.
