"""``FewShotClassifier``: the method behind scikit-learn's interface."""

import copy
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.request import encoder_request
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, require
from hypmetric.files import checkpoints
from hypmetric.predictor import Predictor
from hypmetric.predictor.fitting import fit_predictor

FilePath = str | os.PathLike[str]


def _are_images(X: Any) -> bool:
    """Features are a table of numbers. Images are a sequence of paths, PIL images or pixel arrays."""
    dimensions = getattr(X, "ndim", None)
    if dimensions in (0, 2) or not (dimensions or isinstance(X, list | tuple)):
        return False
    first = next(iter(X), None)
    return isinstance(first, str | os.PathLike | Image.Image) or np.ndim(first) >= 2  # type: ignore[arg-type]


def _encoded(photos: PhotoEncoder, X: Any) -> Tensor:
    encoded = photos(list(X))
    for error in encoded.errors.values():
        raise error
    return encoded.features


class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies by hyperbolic distance to the prototypes of a few examples.

    ``X`` is features ``(N, n)``, or a sequence of paths, PIL images or uint8 arrays.

    Args:
        encoder: A timm or Hugging Face model, or your own network. It is not used for features, or with ``model``.
        image_size: The encoder's input size. By default, its own.
        model: A run folder, checkpoint or saved classifier whose encoder and trained head to use.
        train_generator: Whether to train the generator on the support set. By default it is trained where
            cross-validation shows that it helps. It has no effect with ``model``.
        random_state: Seed of the folds and the training.
        trust_code: Whether to import a head or encoder of your own that ``model`` names.

    Attributes:
        classes_: The class labels, in the order of ``predict_proba``'s columns.
        method_: The head in use, in words.
        estimated_accuracy_: Cross-validated accuracy from 0 to 1, or ``None`` if no class has two examples.
    """

    def __init__(
        self,
        *,
        encoder: str | nn.Module = EncoderSettings.name,
        image_size: int | None = None,
        model: FilePath | None = None,
        train_generator: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
        trust_code: bool = False,
    ) -> None:
        self.encoder = encoder
        self.image_size = image_size
        self.model = model
        self.train_generator = train_generator
        self.random_state = random_state
        self.trust_code = trust_code

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the classes of the support set ``X`` with labels ``y``."""
        images = _are_images(X)
        if images:
            y = column_or_1d(y, warn=True)
            check_consistent_length(list(X), y)
        else:
            X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        require(len(classes) > 1, "The support set has only 1 class. Give examples of at least two.")
        trained = None if self.model is None else Predictor.load(Path(self.model), self.trust_code)
        encoder = None if trained is None else trained.encoder
        if images and trained is None:
            encoder = encoder_request(self.encoder, {"size": self.image_size}).build()
        if images and encoder is None:
            raise InputError(f"{self.model} was trained on features, so it cannot take images. Pass features.")
        photos = None if encoder is None else PhotoEncoder(encoder)
        features = _encoded(photos, X) if images and photos else torch.tensor(np.ascontiguousarray(X))
        state = self.random_state
        seed = int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31))
        names = [label.item() if isinstance(label, np.generic) else label for label in classes]
        predictor = fit_predictor(
            features, torch.from_numpy(labels), names, encoder, trained, self.train_generator, seed
        )
        return self._adopt(predictor, classes)

    def _adopt(self, predictor: Predictor, classes: NDArray[Any]) -> Self:
        self._predictor, self.classes_, self.n_features_in_ = predictor, classes, predictor.dim
        # In float32 a row's last digit depends on its place in the batch, which scikit-learn does not allow.
        head, settings = copy.deepcopy(predictor.head).double(), predictor.settings
        self._scorer = Predictor(None, head, settings, predictor.dim, predictor.classes, predictor.calibration)
        self._photos = predictor.encoder and PhotoEncoder(predictor.encoder)
        self.method_, self.estimated_accuracy_ = predictor.calibration.method, predictor.calibration.accuracy
        return self

    def _features(self, X: Any) -> Tensor:
        check_is_fitted(self)
        if not _are_images(X):
            return torch.tensor(np.ascontiguousarray(validate_data(self, X, dtype=np.float32, reset=False)))
        if self._photos is None:
            raise InputError("This classifier was fitted on features, so it cannot take images. Pass features.")
        return _encoded(self._photos, X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each example, ``(N,)``. Memory does not grow with ``N`` × classes."""
        features = self._features(X)
        return np.asarray(self.classes_[self._scorer.top(features, 1)[1][:, 0].numpy()])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Probabilities ``(N, classes)``, calibrated on held-out support examples."""
        return np.concatenate([self._scorer(chunk)[0].numpy() for chunk in self._features(X).split(4096)])

    def save(self, path: FilePath) -> None:
        """Write one file that holds everything, the encoder's weights too."""
        check_is_fitted(self)
        parameters = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in self.get_params().items()
        }
        parameters["model"] = None if self.model is None else str(self.model)
        del parameters["trust_code"]  # Whoever opens the file decides that.
        if not isinstance(self.encoder, str):
            del parameters["encoder"]
        if not isinstance(parameters["random_state"], int):
            parameters["random_state"] = None
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        extras = {"parameters": parameters, "dtype": self.classes_.dtype.str, "feature_names": names}
        checkpoints.save(self._predictor.stored() | extras, Path(path), "classifier")

    @classmethod
    def load(cls, path: FilePath, *, trust_code: bool = False, encoder: nn.Module | None = None) -> Self:
        """Read a file from ``save`` or from ``hypmetric classify --save``. No code in it is run.

        A head or encoder of your own is imported only with ``trust_code``. An ``encoder`` can be named again instead.
        """
        stored = checkpoints.load(Path(path), "classifier")
        given = {"trust_code": trust_code} | ({} if encoder is None else {"encoder": encoder})
        classifier = cls(**stored.get("parameters", {}) | given)
        if stored.get("feature_names"):
            classifier.feature_names_in_ = np.array(stored["feature_names"], dtype=object)
        predictor = Predictor.from_stored(stored, trust_code, encoder)
        return classifier._adopt(predictor, np.array(stored["classes"], stored.get("dtype")))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the stored format, and none of the classes behind it."""
        state = {name: value for name, value in super().__getstate__().items() if name not in ("_scorer", "_photos")}
        return state | ({"_predictor": self._predictor.stored()} if "_predictor" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(FewShotClassifier().get_params() | state)  # Older pickles lack the newer parameters.
        if (stored := state.get("_predictor")) is not None:
            stored = stored if isinstance(stored, dict) else stored.stored()  # The first release pickled the object.
            own = self.encoder if isinstance(self.encoder, nn.Module) and self.model is None else None
            self._adopt(Predictor.from_stored(stored, trust_code=True, encoder=own), self.classes_)
