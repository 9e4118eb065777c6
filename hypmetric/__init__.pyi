from . import callbacks as callbacks
from . import geometry as geometry
from .classifier import FewShotClassifier as FewShotClassifier
from .datamodules.episodic import EpisodicData as EpisodicData
from .datamodules.modules import ClassificationData as ClassificationData
from .errors import InputError as InputError
from .experiments.evaluation.arrays import run_arrays as run_arrays
from .geometry.spaces import Space as Space
from .heads.base import Head as Head
from .heads.distance import AdaptiveDistance as AdaptiveDistance
from .heads.scores import Scores as Scores
from .labelling.session import LabellingSession as LabellingSession
from .splits.episodes import EpisodeSampler as EpisodeSampler
from .tasks.classification import ClassificationTask as ClassificationTask
from .tasks.episodic import EpisodicTask as EpisodicTask

__version__: str
