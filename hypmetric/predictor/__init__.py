"""A finished classifier: fitting one to examples, its answers, and its export."""

from hypmetric.predictor.calibration import Calibration
from hypmetric.predictor.model import Predictor

__all__ = ["Calibration", "Predictor"]  # Pickles of the first release look for these two here.
