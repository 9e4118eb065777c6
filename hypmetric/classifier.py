"""``FewShotClassifier``: the method behind scikit-learn's interface."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.photos import Encoded, PhotoEncoder, for_examples
from hypmetric.encoders.request import photo_encoder
from hypmetric.encoders.settings import Precision
from hypmetric.errors import InputError, require
from hypmetric.files.destinations import require_outside_results
from hypmetric.files.paths import with_relative_paths
from hypmetric.files.storage import behind_links
from hypmetric.formats import checkpoints, older_classifiers
from hypmetric.formats.older_pickles import keep_old_names, stored_from_pickle
from hypmetric.images.folders import parents_of_classes
from hypmetric.predictor.fitting import fit_predictor
from hypmetric.predictor.inputs import (
    ONE_CLASS,
    Examples,
    are_images,
    as_input_errors,
    checked_examples,
    checked_parents,
    unwrapped,
)
from hypmetric.predictor.messages import about_names
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.support import Support
from hypmetric.readers.class_lists import ClassList, described_classes
from hypmetric.readers.spellings import spelt_as
from hypmetric.runtime.arrays import origin_for, require_usable, shifted
from hypmetric.runtime.console import log, speaking

keep_old_names()

FilePath = str | os.PathLike[str]
POLICY = ("unknown_share", "unknown_above", "confidence")  # The parameters that act without fitting again.


def _encoded(photos: PhotoEncoder, X: Any, what: str | None, keyed: bool = True) -> Encoded:
    encoded = photos(list(X), what, keyed=keyed)
    for error in encoded.errors.values():
        raise error
    return encoded


@dataclass(kw_only=True, eq=False, repr=False)
class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies by hyperbolic distance to the prototypes of a few examples.

    ``X`` is features ``(N, n)``, or a sequence of paths, PIL images or uint8 arrays.

    Args:
        encoder: A timm or Hugging Face model, several joined, or your own network. It is not used for features, or
            with ``model``.
        classes: Class names, a mapping from each class to its description, or a file as for ``--classes``. A class
            that is named here needs no examples. With these, the default encoder gives way to ``accurate``.
        image_size: The encoder's input size. By default, its own.
        image_fit: How a photo becomes square: ``squash``, ``pad``, or ``crop``, which cuts off its edges.
        precision: The encoder's arithmetic. ``auto`` is ``bfloat16`` where the device has that, and else ``float32``.
        model: A run folder, checkpoint or saved classifier whose encoder and trained head to use.
        train_generator: Whether to train the generator on the support set. By default it is tried where there
            are more examples than features, and kept if it helps. It has no effect with ``model``.
        random_state: Seed of the folds and the training.
        trust_code: Whether to import a head or encoder of your own that ``model`` names.
        unknown_share: The share of held-out known examples that ``predict_unknown`` rejects.
        unknown_above: The novelty above which it rejects, in the place of that share.
        confidence: How probable the answer of ``predict_group`` must be.
        device: Where images are encoded: cpu, cuda or mps. By default a GPU if there is one.
        verbose: Whether to tell of each long step on standard error.

    Attributes:
        classes_: The class labels, in the order of ``predict_proba``'s columns.
        method_: The head in use, in words.
        agreement_: Cross-validated accuracy among the examples, from 0 to 1, with classes weighted equally. It is
            ``None`` if over a quarter of the classes have only one example, copies aside.
        agreement_interval_: Its 95% interval, or ``None``.
        estimated_accuracy_: The same figure if whole groups were held out, so that it holds for new ones. Otherwise
            it is ``None``, since examples agree far more with each other than with photos from other occasions.
        estimated_interval_: Its 95% interval, or ``None``.
        estimated_groups_: How many groups were held out whole, or 0.
        estimated_classes_: The classes that these figures cover.
        names_weight_: How much the class names count beside the examples, from 0 to 1.
    """

    encoder: str | nn.Module = PHOTO_ENCODER
    classes: ClassList | None = None
    image_size: int | None = None
    image_fit: Literal["crop", "squash", "pad"] = PHOTO_FIT
    precision: Precision = "auto"
    model: FilePath | None = None
    train_generator: bool | None = None
    random_state: int | np.random.RandomState | None = 0
    trust_code: bool = False
    unknown_share: float = Policy.unknown_share
    unknown_above: float | None = None
    confidence: float = Policy.confidence
    device: str | torch.device | None = None
    verbose: bool = False

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        unlabelled: Any = None,
        parents: Mapping[Any, str | Sequence[str]] | None = None,
        groups: Any = None,
    ) -> Self:
        """Learn the classes of the support set ``X`` with labels ``y``. With ``classes``, both may be left out.

        Args:
            X: The examples.
            y: Their labels.
            unlabelled: More data with no labels to learn from, such as that which is to be labelled.
            parents: Class → the nodes above it, such as ``"Fruit/Apple"``. By default those of the files' folders.
            groups: Each example's station, patient or day. The estimate holds each of them out whole. By default
                they are the cameras or sittings in the photos' EXIF.
        """
        with speaking(self.verbose):
            described = described_classes(self.classes)
            trained = None if self.model is None else Predictor.load(Path(self.model), self.trust_code)
            examples = checked_examples(X, y, groups, described, partial(self._table, fitting=True))
            support = self._support(examples, trained, described)
            names = support.all_classes
            require(len(names) > 1, ONE_CLASS)
            if parents is not None:
                support = support._replace(parents=checked_parents(parents, names))
            self.n_features_in_, unlabelled = support.features.shape[1], unwrapped(unlabelled)
            pool = None if unlabelled is None or not len(unlabelled) else self._as_features(unlabelled)
            state, encoder = self.random_state, self._photos.encoder if self._photos else None
            seed = int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31))
            predictor = fit_predictor(support, encoder, trained, pool, self.train_generator, seed)
            predictor.origin = self._origin
            self._adopt(predictor, np.array(names, None if described else examples.dtype))
            log.info("%s", f"Head: {self.method_}. {about_names(predictor)}".strip())
        return self

    def _support(self, examples: Examples, trained: Predictor | None, described: dict[Any, str]) -> Support:
        """Encode the examples and the class names."""
        encoder, photos = None if trained is None else trained.encoder, examples.photos
        if photos is not None and trained is None:
            named = photo_encoder(self.encoder, self.image_size, self.image_fit, self.precision, bool(described))
            encoder = for_examples(named, photos)
        self._photos = None if encoder is None else PhotoEncoder(encoder, self.device)
        self._took_grey_stack, self._origin = examples.is_grey_stack, trained.origin if trained else None
        if photos is None:
            self._origin = self._origin if trained else origin_for(examples.table)
            features = torch.from_numpy(shifted(examples.table, self._origin))
            return Support.of_features(features, examples.labels, examples.groups)
        if self._photos is None:
            raise InputError(f"{self.model} was trained on features, so it cannot take images. Pass features.")
        encoded = _encoded(self._photos, photos, self._shown)
        support = Support.of_photos(photos, encoded, examples.labels, examples.groups, {})
        if all(support.paths):  # Files that lie in nested class folders bring their class tree.
            support = support._replace(parents=parents_of_classes(list(map(Path, support.paths)), support.labels))
        support = support.with_views(self._photos, photos, self._shown and "views")
        return support.with_names(self._photos.encoder, spelt_as(support.classes, described))

    @property
    def _shown(self) -> str | None:
        """What progress messages call the images."""
        return "images" if self.verbose else None

    def _adopt(self, predictor: Predictor, classes: NDArray[Any]) -> Self:
        self._predictor, self.classes_, self.n_features_in_ = predictor, classes, predictor.dim
        self._origin = predictor.origin
        # In float32 a row's last digit depends on its place in the batch, which scikit-learn does not allow.
        shared = {id(predictor.encoder): None, id(predictor.support): None}
        self._scorer = copy.deepcopy(predictor, shared).double()
        self._photos = None if predictor.encoder is None else PhotoEncoder(predictor.encoder, self.device)
        found = predictor.calibration
        self.method_, self.agreement_, self.agreement_interval_ = found.method, found.accuracy, found.interval
        self.estimated_accuracy_ = found.accuracy if found.groups else None
        self.estimated_interval_ = found.interval if found.groups else None
        self.estimated_classes_ = classes[:0] if found.accuracy is None else np.delete(classes, list(found.untested))
        self.estimated_groups_, self.names_weight_ = found.groups, predictor.names.weight if predictor.names else 0.0
        return self

    def _table(self, X: Any, fitting: bool) -> NDArray[Any]:
        """Return ``X`` as checked features ``(N, n)``."""
        with as_input_errors():
            table: NDArray[Any] = validate_data(self, X, dtype=[np.float64, np.float32], reset=fitting)
        require_usable(table, "X", whole_set=fitting)
        return table

    def _as_features(self, X: Any) -> Tensor:
        if not are_images(X):
            return torch.from_numpy(shifted(self._table(X, fitting=False), self._origin))
        if self._photos is None:
            raise InputError("This classifier was fitted on features, so it cannot take images. Pass features.")
        if self._photos.device != self.device:  # It has been set since.
            self._photos = PhotoEncoder(self._photos.encoder, self.device)
        with speaking(self.verbose):
            return _encoded(self._photos, X, self._shown, keyed=False).features

    def _features(self, X: Any) -> Tensor:
        """Return the queries' features, after giving the scorer the parameters as they are now."""
        check_is_fitted(self, "classes_")
        self._scorer.policy = self._policy()
        X = unwrapped(X)
        if getattr(X, "ndim", None) == 3 and len(X) == 3 and not self._took_grey_stack:
            remedy = "Pass [X] for one colour image, or list(X) for three grey ones."
            raise InputError(f"An array of the shape {X.shape} could be one image or three. {remedy}")
        return self._as_features(X)

    def _policy(self) -> Policy:
        given = {name: getattr(self, name) for name in POLICY}
        values: dict[str, Any] = {name: None if value is None else float(value) for name, value in given.items()}
        return replace(self._predictor.policy, **values)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class of each example, ``(N,)``. Memory does not grow with ``N`` × classes."""
        features = self._features(X)
        return np.asarray(self.classes_[self._scorer.answers(features, 1).classes[:, 0].numpy()])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities ``(N, classes)``, which are calibrated on held-out examples."""
        return np.concatenate([self._scorer(chunk)[0].numpy() for chunk in self._features(X).split(4096)])

    def predict_group(self, X: Any) -> tuple[NDArray[np.str_], NDArray[np.float64]]:
        """Return the deepest node of the class tree that reaches ``confidence``, and its probability, both ``(N,)``.

        A node is a path such as ``Fruit/Apple``. It is empty where not even the outermost group is that probable.
        """
        features = self._features(X)
        answers = self._scorer.answers(features, 1)
        return np.array(self._scorer.tree.names)[answers.group.numpy()], answers.group_probability.numpy()

    def novelty(self, X: Any) -> NDArray[np.float64]:
        """Return how far each example is from the nearest class, ``(N,)``."""
        features = self._features(X)
        return self._scorer.novelties(features).numpy()

    def predict_unknown(self, X: Any) -> NDArray[np.bool_]:
        """Return whether each example belongs to no class, ``(N,)``. So does a photo that was marked so."""
        X = unwrapped(X)
        is_unknown, support = self.novelty(X) > self._scorer.unknown_above(), self._predictor.support
        if self._photos is not None and support is not None and support.no_class and are_images(X):
            is_unknown |= np.isin(_encoded(self._photos, X, None).keys, list(support.no_class))
        return is_unknown

    def save(self, path: FilePath) -> None:
        """Write one file that holds everything, the encoder's weights too."""
        check_is_fitted(self, "classes_")
        self._predictor.policy = self._policy()
        given = {name: value for name, value in self.get_params().items() if name not in POLICY}
        parameters = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        parameters["model"] = None if self.model is None else str(self.model)
        names = self._predictor.support.names if self._predictor.support and self.classes is not None else {}
        parameters["classes"] = {label: name.description for label, name in names.items()} or None
        require_outside_results(Path(path), "save", [Path(self.model)] if self.model else [])
        del parameters["trust_code"], parameters["device"], parameters["verbose"]  # Whoever opens it decides those.
        if not isinstance(self.encoder, str):
            del parameters["encoder"]
        if not isinstance(parameters["random_state"], int):
            parameters["random_state"] = None
        columns = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        extras = {"dtype": self.classes_.dtype.str, "feature_names": columns, "grey_stack": self._took_grey_stack}
        self._predictor.save(Path(path), parameters=with_relative_paths(parameters, Path()), **extras)

    @classmethod
    def load(
        cls, path: FilePath, *, trust_code: bool = False, encoder: nn.Module | None = None, device: str | None = None
    ) -> Self:
        """Read a file from ``save`` or from ``hypmetric classify --save``. No code in it is run.

        A head or encoder of your own is imported only with ``trust_code``. An ``encoder`` can be named again instead.
        """
        stored = checkpoints.load(Path(path), "classifier")
        given = {"trust_code": trust_code, "device": device} | ({} if encoder is None else {"encoder": encoder})
        predictor = Predictor.from_stored(stored, behind_links(Path(path)).parent, trust_code, encoder)
        given |= {name: getattr(predictor.policy, name) for name in POLICY}
        classifier = cls(**stored.get("parameters", {}) | given)
        classifier._took_grey_stack = stored["grey_stack"]
        if stored.get("feature_names"):
            classifier.feature_names_in_ = np.array(stored["feature_names"], dtype=object)
        return classifier._adopt(predictor, np.array(stored["classes"], stored.get("dtype")))

    def __getstate__(self) -> dict[str, Any]:
        """Put the stored format into a pickle, so that it depends on none of the classes behind the estimator."""
        state = {name: value for name, value in super().__getstate__().items() if name not in ("_scorer", "_photos")}
        return state | ({"_predictor": self._predictor.stored()} if "_predictor" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(FewShotClassifier().get_params() | state)  # Older pickles lack the newer parameters.
        stored = state.get("_predictor")
        if stored is not None:
            stored = older_classifiers.upgraded(stored if isinstance(stored, dict) else stored_from_pickle(stored))
            self._took_grey_stack = state.get("_took_grey_stack", True)
            own = self.encoder if isinstance(self.encoder, nn.Module) and self.model is None else None
            self._adopt(Predictor.from_stored(stored, Path(), trust_code=True, encoder=own), self.classes_)
