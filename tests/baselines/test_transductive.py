"""The transductive rivals, against easyfsl where it has them, and otherwise against plain one-episode versions."""

import pytest
import torch
from conftest import ROOT
from simulated_device import SimulatedDevice
from torch.nn.functional import cosine_similarity, cross_entropy, normalize
from torch.testing import assert_close

from hypmetric import InputError
from hypmetric.baselines.transductive.bd_cspn import rectified_prototypes
from hypmetric.heads.support_set import SupportSet
from hypmetric.selection.making import build_head
from hypmetric.selection.table import HEADS

NAMES = ["soft_kmeans", "bd_cspn", "laplacianshot", "tim", "alpha_tim", "pt_map", "oslo"]
WAYS, WIDTH = 4, 16


def episodes(shots, counts=(7, 7, 7, 7), noise=1.3):
    """Return three episodes of overlapping classes: the support, shuffled queries, and the queries' labels."""
    torch.manual_seed(shots)
    labels = torch.arange(WAYS).repeat_interleave(torch.tensor(counts))[torch.randperm(sum(counts))]
    centres = torch.randn(3, WAYS, WIDTH).double()
    support = centres[:, :, None] + noise * torch.randn(3, WAYS, shots, WIDTH)
    queries = centres[:, labels] + noise * torch.randn(3, len(labels), WIDTH)
    return normalize(support, dim=-1), normalize(queries, dim=-1), labels


def head(name, **options):
    return build_head(name, options, WIDTH)


def tuned(name):
    return head(name, **HEADS[name].grid[0])


def labels_of(support):
    return torch.arange(WAYS).repeat_interleave(support.shape[1])


def each(plain, support, queries):
    return torch.stack([plain(*episode) for episode in zip(support, queries, strict=True)])


def by_easyfsl(model, support, queries):
    def answer(examples, asked):
        model.process_support_set(examples.flatten(0, 1), labels_of(examples))
        return model(asked)

    return each(answer, support, queries)


def squared_distances(points, prototypes):
    return (points[:, None] - prototypes).square().sum(-1)


@pytest.fixture
def pairs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.easyfsl_transductive import pairs

    return pairs(WIDTH)


@pytest.mark.parametrize("shots", [1, 3])
@pytest.mark.parametrize("name", ["bd_cspn", "laplacianshot", "tim", "pt_map"])
def test_the_benchmarks_pairs_give_the_same_probabilities(pairs, name, shots):
    (ours, theirs), (support, queries) = pairs[name], (part.float() for part in episodes(shots)[:2])
    expected = by_easyfsl(theirs, support, queries)
    if name in ("bd_cspn", "tim"):  # For these easyfsl returns logits, before their factor.
        expected = (ours.sharpness * expected).softmax(-1)
    # easyfsl runs Sinkhorn's algorithm until it converges, and we run a fixed number of rounds.
    assert_close(ours(support, queries).softmax(-1), expected, rtol=0, atol=0.01 if name == "pt_map" else 1e-4)


def test_pt_map_is_easyfsls_on_centred_episodes_once_sinkhorn_has_converged(pairs):
    support, queries, _ = episodes(3, counts=(16, 8, 4, 0))
    centred = [normalize(part - part.mean(dims, True), dim=-1) for part, dims in ((support, (1, 2)), (queries, 1))]
    expected = by_easyfsl(pairs["pt_map"][1], *centred)
    assert_close(head("pt_map", steps=10, rounds=300)(support, queries).softmax(-1), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("unit", [False, True])
def test_soft_kmeans_is_the_plain_loop(unit):
    def plain(support, queries):
        prototypes = support.mean(1)
        for _ in range(4):
            shares = (-6 * squared_distances(queries, normalize(prototypes) if unit else prototypes)).softmax(1)
            prototypes = (support.sum(1) + shares.T @ queries) / (support.shape[1] + shares.sum(0)[:, None])
        return shares

    support, queries, _ = episodes(3, counts=(12, 5, 2, 0))
    logits = head("soft_kmeans", sharpness=6, steps=3, normalize=unit)(support, queries)
    assert_close(logits.softmax(-1), each(plain, support, queries))


@pytest.mark.parametrize("shift", [False, True])
def test_bd_cspn_adopts_only_the_surest_queries(shift):
    def plain(support, queries):
        queries = queries + shift * (support.mean((0, 1)) - queries.mean(0))
        cosines, prototypes = cosine_similarity(queries[:, None], support.mean(1), dim=-1), []
        for label, examples in enumerate(support):
            surest = [row for row in cosines[:, label].argsort(descending=True) if cosines[row].argmax() == label]
            members = torch.stack([*examples, *(queries[row] for row in surest[:3])])
            prototypes.append((10 * cosine_similarity(members, examples.mean(0))).softmax(0) @ members)
        return 10 * cosine_similarity(queries[:, None], torch.stack(prototypes), dim=-1)

    support, queries, _ = episodes(2, counts=(12, 5, 2, 0))
    assert_close(head("bd_cspn", adopted=3, shift=shift)(support, queries), each(plain, support, queries))


def test_laplacianshot_with_no_votes_answers_as_its_rectified_prototypes():
    support, queries, _ = episodes(2)
    prototypes = rectified_prototypes(queries, SupportSet.even(support), sharpness=10, adopted=None)
    logits = head("laplacianshot", smoothing=0, shift=False, rectifying=10)(support, queries)
    assert_close(logits.softmax(-1), (-torch.cdist(queries, prototypes).square()).softmax(-1))


def test_laplacianshots_sharpness_is_a_scale_of_the_features():
    support, queries, _ = episodes(2)
    assert_close(head("laplacianshot", sharpness=9)(support, queries), head("laplacianshot")(3 * support, 3 * queries))


@pytest.mark.parametrize(("name", "alpha"), [("tim", 1), *(("alpha_tim", alpha) for alpha in (0.5, 1, 2, 7))])
def test_the_written_out_steps_are_autograds_and_adams(name, alpha, monkeypatch):
    def entropy(p):
        return -(p * p.log()).sum(-1) if alpha == 1 else (1 - p.pow(alpha).sum(-1)) / (alpha - 1)

    def plain(support, queries):
        prototypes = support.mean(1).requires_grad_()
        adam = torch.optim.Adam([prototypes], lr=0.01)
        for _ in range(15):
            fit = cross_entropy(-4 * squared_distances(support.flatten(0, 1), prototypes), labels_of(support))
            p = (-4 * squared_distances(queries, prototypes)).softmax(1)
            adam.zero_grad()
            (0.3 * fit - 1.5 * entropy(p.mean(0)) + 0.6 * entropy(p).mean()).backward()
            adam.step()
        return (-4 * squared_distances(queries, prototypes)).softmax(1)

    monkeypatch.setattr("hypmetric.heads.chunks.CHUNK", 1000)  # The episodes then go in chunks of two and one.
    support, queries, _ = episodes(2, counts=(12, 5, 2, 0))
    weights = {"support_weight": 0.3, "marginal_weight": 1.5, "conditional_weight": 0.6}
    ours = head(name, sharpness=8, steps=15, rate=0.01, **weights, **({} if name == "tim" else {"alpha": alpha}))
    assert_close(ours(support, queries).softmax(-1), each(plain, support, queries))


@pytest.mark.parametrize("name", NAMES)
def test_every_entry_of_the_grid_beats_chance(name):
    support, queries, labels = episodes(3, noise=0.5)
    for options in HEADS[name].grid:
        assert (head(name, **options)(support, queries).argmax(-1) == labels).double().mean() > 0.8, options


@pytest.mark.parametrize("name", NAMES)
def test_odd_episodes_get_finite_logits(name):
    support, queries = (part.float() for part in episodes(1, counts=(9, 0, 0, 0))[:2])
    far, one_query = (100 * support, 100 * queries), (support, queries[:, :1])
    for odd in (far, one_query, (support[:, :1], queries), (0 * support, 0 * queries)):
        assert tuned(name)(*odd).isfinite().all()


@pytest.mark.parametrize("name", NAMES)
def test_leading_dimensions_and_autocast_change_nothing(name):
    support, queries = (part.float() for part in episodes(2)[:2])
    expected = tuned(name)(support, queries)
    with torch.autocast("cpu"), torch.inference_mode():
        assert_close(tuned(name)(support[:, None], queries[:, None])[:, 0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_an_encoder_gets_gradients_through_the_head(name):
    support, queries, labels = episodes(2)
    cross_entropy(tuned(name)(support[0], queries.requires_grad_()[0]), labels).backward()
    assert 0 < queries.grad.norm() < torch.inf


def test_an_order_of_entropy_that_has_no_meaning_is_refused():
    with pytest.raises(InputError, match="alpha must be above 0"):
        head("alpha_tim", alpha=0)


@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_is_never_waited_for(name, monkeypatch):
    support, queries, _ = episodes(2)
    (device := SimulatedDevice("cuda")).install(monkeypatch)
    with device:
        support, queries = support.float().to("cuda"), queries.float().to("cuda")
        device.reset()
        assert tuned(name)(support, queries).device.type == "cuda"
    assert not device.syncs
