"""The ``data`` section of a config."""

from dataclasses import dataclass, replace
from typing import Literal

from hypmetric.datamodules.encoded.containers import description_of
from hypmetric.datamodules.standard.benchmarks import benchmarks, brings_its_test
from hypmetric.errors import require, require_choices
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.runtime import limits
from hypmetric.runtime.idle import IdleSettings, idle

Protocol = Literal["standard", "any_shot", "open_set"]
STANDARD: Protocol = "standard"  # Fixed ways and shots, with every query of a known class.
ANY_SHOT: Protocol = "any_shot"  # Meta-Dataset's varying ways and uneven shots.
OPEN_SET: Protocol = "open_set"  # As many unknown classes as known ones, with the same number of queries of each.


@dataclass(frozen=True)
class DataSettings:
    """The settings that choose a data set, split it, and divide it into batches or episodes.

    Args:
        dataset: digits, mnist, cifar10, cifar100, cifar_fs, fc100, mini_imagenet, tiered_imagenet,
            omniglot or folder.
        root: Where the data is, or its file of `hypmetric encode`. By default $HYPMETRIC_DATA/<name>.
        download: Whether to download absent data. By default CIFAR, MNIST and Omniglot do, and ImageNet subsets do not.
        cache: Encode each image once and train on the stored features. False trains straight from images.
        val_fraction: Share of the training images that becomes the validation split, where there is none.
        test_fraction: Share of your own images that becomes the test split, where there is none.
        split_seed: Seed of the val and test splits. It is separate from the run's, so runs can share an encoder.
        keep_copies_together: Whether near copies among your images, and the photos of one camera or sitting by their
            EXIF, are kept in the same split.
        train_images: Keep at most this many training images of each class.
        val_images: Keep at most this many validation images of each class.
        batch_size: Images in a training step of classification, over all devices.
        ways: Classes in an episode.
        shots: Support images of each class.
        queries: Query images of each class.
        imbalance: Draw the class shares of an episode's queries from a Dirichlet distribution with this concentration.
            2 is usual, and less is more uneven. By default every class has the same number.
        train_ways: Classes in a training episode. By default, ways.
        train_queries: Query images of each class in a training episode. By default, queries.
        episodes_per_step: Episodes in a training step, over all devices.
        train_episodes: Episodes in an epoch.
        val_episodes: Episodes in the validation split.
        test_episodes: Episodes in the test split.
        workers: Processes that decode images. By default none for small data or on up to four cores, else up to eight.
        path_column: In a table of yours, the column of the images. By default it is told by its name and contents.
        label_column: In a table of yours, the column of the labels. In a list with no header, give its number.
        feature_column: In a table of yours, the column of the features, or a pattern such as 'embedding_*'.
        group_column: In a table of yours, the column of stations, patients or days, which no cut divides.
        group_level: The level of your folders that names those, counted from 1. 0 says that every level is a class's.
        split_column: In a table of yours, the column of the splits. By default it is told by its name and contents.
        parents_column: In a table of yours, the column of the nodes above each class, such as fruit/apple.
        encoding: The encoding of your text files that are not Unicode, such as cp1250. By default it is guessed.
        test_seed: Seed of the test episodes. It is separate from the run's, so that all runs meet the same test.
            null takes the run's.
        allow_overlap: Whether, in your own data, a query may share a group with its support set or be a near copy of
            it, and a test image of your splits a near copy of a training image. That inflates the accuracy.
        allow_ambiguous: Whether your own data's labels are taken as they stand, where they would otherwise be refused:
            a name such as unsorted is a class, and the last of an image's labels counts.
        protocol: standard episodes have fixed ways and shots, and any_shot draws them anew for each, as Meta-Dataset
            does. open_set is for `hypmetric evaluate` only.
    """

    dataset: str = "digits"
    root: str | None = None
    download: bool | None = None
    cache: bool = True
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    split_seed: int = 0
    train_images: int | None = None
    val_images: int | None = None
    batch_size: int = 256
    ways: int = 5
    shots: int = 1
    queries: int = 15
    train_ways: int | None = None
    train_queries: int | None = None
    episodes_per_step: int = 2
    train_episodes: int = 100
    val_episodes: int = 1000
    test_episodes: int = 10_000
    workers: int | None = None
    path_column: str | None = None
    label_column: str | None = None
    feature_column: str | None = None
    keep_copies_together: bool = True
    imbalance: float | None = None
    group_column: str | None = None
    group_level: int | None = None
    split_column: str | None = None
    parents_column: str | None = None
    encoding: str | None = None
    test_seed: int | None = 0
    allow_overlap: bool = False
    allow_ambiguous: bool | None = None
    protocol: Protocol = STANDARD

    def __post_init__(self) -> None:
        require_choices("data", self)
        floors = dict.fromkeys(("ways", "train_ways", "val_episodes", "test_episodes"), 2)
        floors |= dict.fromkeys(("split_seed", "test_seed", "workers", "group_level"), 0)
        for name, value in vars(self).items():
            if type(value) is int and name != "imbalance":
                require(value >= floors.get(name, 1), f"data.{name} must be at least {floors.get(name, 1)}.")
        for name in ("val_fraction", "test_fraction"):
            require(0 < getattr(self, name) < 1, f"data.{name} must lie between 0 and 1.")
        sound = self.imbalance is None or 0 < self.imbalance <= 1e6
        require(sound, f"data.imbalance must be above 0, such as 2, not {self.imbalance}. For even classes, drop it.")
        most = dict.fromkeys(("train_episodes", "val_episodes", "test_episodes"), limits.EPISODES)
        for name, limit in (most | {"episodes_per_step": limits.EPISODES_PER_STEP, "workers": limits.WORKERS}).items():
            limits.require_at_most(f"data.{name}", getattr(self, name), limit)
        limits.require_seed("data.split_seed", self.split_seed)
        limits.require_seed("data.test_seed", self.test_seed or 0)

    def require_for_a_run(self) -> None:
        """Refuse the protocol that only `hypmetric evaluate` has."""
        remedy = "Use `hypmetric evaluate --protocol open_set`."
        require(self.protocol != OPEN_SET, f"A run cannot have open_set episodes. {remedy}")

    def shaped_like(self, other: "DataSettings") -> "DataSettings":
        """Return these settings with the other's kind of episode."""
        return replace(self, ways=other.ways, shots=other.shots, imbalance=other.imbalance, protocol=other.protocol)

    @property
    def is_encoded(self) -> bool:
        """Whether the data is a file of ``hypmetric encode``."""
        return description_of(self.root) is not None

    @property
    def separates_copies(self) -> bool:
        """Whether no image is tested against a near copy of itself."""
        return self.keep_copies_together and not self.allow_overlap


OF_TRAINING_EPISODES = ("train_ways", "train_queries", "train_episodes", "episodes_per_step")
OF_FIXED_EPISODES = ("ways", "shots", "queries", "imbalance", "train_ways", "train_queries")
OF_EPISODES = (*OF_FIXED_EPISODES, "val_episodes", "test_episodes", "test_seed", "protocol", *OF_TRAINING_EPISODES)
OF_THE_CUT = ("val_fraction", "test_fraction", "split_seed", "train_images", "val_images")


def dataset_at(root: str | None) -> str:
    """Return ``folder``, unless the path is a file of ``hypmetric encode`` that holds a standard set."""
    return str((description_of(root) or {}).get("dataset", "folder"))


def idle_data_settings(settings: DataSettings, episodic: bool) -> IdleSettings:
    """Return the settings that have no effect on this data set in this kind of task."""
    dataset = settings.dataset
    if episodic:
        found = idle("data", ["batch_size"], "episodes have data.episodes_per_step in its place", "task")
        if settings.protocol == ANY_SHOT:
            found |= idle("data", OF_FIXED_EPISODES, "any_shot episodes draw their own shape", "data.protocol")
    else:
        found = idle("data", OF_EPISODES, "the task is classification", "task")
    if dataset not in benchmarks():
        return found | idle("data", ["download"], "your own data is never downloaded", "data.dataset")
    of_own_data = [*LayoutFlags._fields, "keep_copies_together", "allow_overlap"]
    found |= idle("data", of_own_data, f"{dataset} is a standard set, with a published protocol", "data.dataset")
    if not brings_its_test(dataset):
        of_files = ["download"] if settings.root is None or settings.is_encoded else ["root", "download"]
        return found | idle("data", of_files, f"{dataset} ships with scikit-learn", "data.dataset")
    fractions = ["test_fraction", *(["val_fraction"] if benchmarks()[dataset].class_split else [])]
    return found | idle("data", fractions, f"{dataset} brings that split", "data.dataset")
