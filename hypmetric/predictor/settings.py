"""Every tuned number of the photo classifier, with the published method that it belongs to, or else marked as ours.

They were chosen on the ``dev`` domains of docs/results.md, on digits, and on CIFAR-100. ``python -m
benchmarks.pool_terms`` shows what each of the pool's terms earns.
"""

from dataclasses import dataclass

Ramp = tuple[tuple[float, float], tuple[float, float]]  # Two values of a measure, and what each gives.


@dataclass(frozen=True)
class Graph:
    """Label propagation (Zhu and Ghahramani 2002), as a random walk that may stop, among mutual nearest neighbours.

    Attributes:
        rank_decay: A link's strength falls to 1/e when the worse of its two ranks grows by this much.
        neighbours: Beyond this rank there is no link, as it would have next to no strength.
        most_examples: How many examples of each class are linked. More would not reach further.
        stopping: The chance that a walk ends at a step, as a multiple of the examples' share of all photos.
        least_chance: A photo is out of distribution if its walk is less likely than this to meet an example.
    """

    rank_decay: float = 5.0
    neighbours: int = 32
    most_examples: int = 16
    stopping: float = 0.6
    least_chance: float = 0.1


@dataclass(frozen=True)
class Clustering:
    """Soft k-means that starts from the examples (Ren et al. 2018).

    Attributes:
        rounds: How often the photos are labelled.
        logit_scale: The factor on cosines that have a standard deviation of 1.
        step: The share of the way to its new labels that a round goes. With whole steps, two photos can swap for ever.
        confidence_power: A photo counts by this power of its highest probability, so a doubtful one counts for
            little. BD-CSPN (Liu et al. 2020) likewise adopts only sure queries.
        reach_power: A photo counts for a class by this power of its walk's chance of meeting that class. Ours.
        example_weight: How many photos an example counts for. Whitening has pulled a class's examples together, so
            each tells less than a photo does. Ours.
        least_evenness: In an uneven pool that weight is divided by the evenness, down to this value. Ours.
        moving_weight: When a class moves to its cluster, its examples weigh so much more, against wrong photos. Ours.
        leaves_one_out: Whether a photo is left out of the class means that it is compared with.
    """

    rounds: int = 8
    logit_scale: float = 3.0
    step: float = 0.5
    confidence_power: float = 1.0
    reach_power: float = 0.3
    example_weight: float = 0.45
    least_evenness: float = 0.3
    moving_weight: float = 2.0
    leaves_one_out: bool = True


@dataclass(frozen=True)
class Trust:
    """How far a pool is followed. Ours: the published methods assume that it holds the examples' classes.

    Attributes:
        by_belonging: The trust that it earns by how well the examples are linked into it.
        by_cohesion: The trust that it earns by how cleanly it falls into as many clusters as there are classes.
        chance_cohesion: A few photos form clusters by chance, which adds about this over their number to the cohesion.
        photos_per_example: A pool with fewer photos than this for each example knows less than the examples do.
    """

    by_belonging: Ramp = (0.3, 0.65), (0.0, 1.0)
    by_cohesion: Ramp = (0.45, 0.6), (0.2, 1.0)
    chance_cohesion: float = 1.6
    photos_per_example: float = 1.0


@dataclass(frozen=True)
class Following:
    """SimpleShot's centring (Wang et al. 2019) and a shrunk covariance (Ledoit and Wolf 2004), taken from the pool.

    Attributes:
        centring: How far the centre moves to the pool's mean, by its evenness. An uneven pool's mean is its large
            classes', which must not be lost.
        whitening: How strongly the main directions of a trusted, even pool are shrunk.
        whitening_power: That falls with this power of the trust and the evenness.
        full_pool: It falls too with fewer photos than these, among which every direction is a main one,
        many_classes: and with fewer classes than these, whose main directions are those between the classes.
    """

    centring: Ramp = (0.45, 0.85), (0.0, 1.0)
    whitening: float = 0.3
    whitening_power: float = 4.0
    full_pool: int = 200
    many_classes: int = 15


@dataclass(frozen=True)
class PoolSettings:
    """Learning from unlabelled photos.

    Attributes:
        largest: Of a larger pool a sample is used, which bounds the work.
        fewest: Fewer photos show no clusters.
        least_directions: Measurements must vary in so many directions, or their cosines mislead.
        merges_duplicates: Whether near-duplicates count once.
    """

    largest: int = 4000
    fewest: int = 4
    least_directions: float = 3.0
    merges_duplicates: bool = True
    graph: Graph = Graph()
    clustering: Clustering = Clustering()
    trust: Trust = Trust()
    following: Following = Following()


@dataclass(frozen=True)
class PreparationSettings:
    """SimpleShot's centring and normalising (Wang et al. 2019), and whitening by a shrunk covariance within classes.

    Attributes:
        least_embedding: Narrower features are measurements, whose size matters as much as their direction.
        centring: The share of the mean that is taken away. That of a few examples is partly those very examples.
        whitening: The strength of whitening.
        viewed_whitening: The same with other views of the examples, which show more of the spread within classes.
        viewed_up_to: In a larger class, other views of each example would not be worth their time.
    """

    least_embedding: int = 64
    centring: float = 0.8
    whitening: float = 0.3
    viewed_whitening: float = 0.6
    viewed_up_to: int = 12


@dataclass(frozen=True)
class ChoiceSettings:
    """Choosing a head by cross-validation. The usual one stays unless a paired, one-sided test prefers another.

    Attributes:
        clear_gain: In standard errors, a gain that chance gives once in twenty times.
        tested_to_choose: This share of the classes must have something held out, since a choice favours those.
        tested_to_estimate: The same for an estimate, which would be read as holding for the other classes too.
        screening_answers: Only what leads on the first folds that hold so many answers meets the others.
        least_for_logistic: Fewer held-out examples could not show that logistic regression helps,
        least_for_generator: or that the generator does.
        usual_logit_scale: The factor on the logits where nothing can be held out. It suits the default encoder.
    """

    clear_gain: float = 1.65
    tested_to_choose: float = 0.5
    tested_to_estimate: float = 0.75
    screening_answers: int = 200
    least_for_logistic: int = 30
    least_for_generator: int = 100
    usual_logit_scale: float = 0.75


@dataclass(frozen=True)
class DoubtSettings:
    """Doubt by the distance to the nearest class mean, and by the odds of the two best classes. The ramps are ours.

    Attributes:
        enough_held_out: So many held-out examples place a cut at 5% to within 0.3 points.
        doubtful_cosine: Doubt begins where the cosine to the nearest class is this share of what known photos have.
        usual_cosine: That of known photos under the default encoder, for when no example can be held out.
        least_familiarity: The least factor on a photo's logits. It is above 0, so that the classes keep their order.
        backing_at_a_tie: The factor on a refined head's logits where the examples alone see a tie,
        backing_slope: its rise with their lead in cosine,
        backing_bounds: and its bounds, since the examples alone are often wrong too.
        review_odds: A photo needs review if its second class has more than these odds against its first.
        untested_review_odds: The same for a head that nothing could be held out for.
    """

    enough_held_out: int = 6000
    doubtful_cosine: float = 0.45
    usual_cosine: float = 0.45
    least_familiarity: float = 0.05
    backing_at_a_tie: float = 0.8
    backing_slope: float = 3.0
    backing_bounds: tuple[float, float] = (0.5, 1.5)
    review_odds: float = 0.5
    untested_review_odds: float = 0.2


@dataclass(frozen=True)
class NameSettings:
    """Adding a text model's logits to those of the examples. How they are weighed is ours.

    Attributes:
        convincing: Names that explain this share of the examples' labels count in full.
        kept: This share of the examples must prefer the classes with examples to those with only a name.
    """

    convincing: float = 0.4
    kept: float = 0.9


@dataclass(frozen=True)
class PredictorSettings:
    """All of them."""

    preparation: PreparationSettings = PreparationSettings()
    choice: ChoiceSettings = ChoiceSettings()
    doubt: DoubtSettings = DoubtSettings()
    names: NameSettings = NameSettings()
    pool: PoolSettings = PoolSettings()


SETTINGS = PredictorSettings()
