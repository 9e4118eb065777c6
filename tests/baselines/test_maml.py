"""MAML, ANIL, L2F and MeTAL against a plain inner loop on a copy of the network."""

import copy

import pytest
import torch
from conftest import EPISODES, results_of, table_of
from torch import nn
from torch.nn.functional import batch_norm, conv2d, cross_entropy
from torch.testing import assert_close

from hypmetric.baselines.l2f import L2F
from hypmetric.baselines.maml import ANIL, MAML
from hypmetric.baselines.metal import MeTAL

WAYS, SHOTS, DIM, STEPS, STEP_SIZE = 3, 2, 8, 3, 0.2
SHOWN = torch.arange(WAYS).repeat_interleave(SHOTS)


def episode(kind, **options):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 2, 3, bias=False), nn.BatchNorm2d(2), nn.Tanh(), nn.Flatten()).double().eval()
    head = kind(DIM, STEPS, STEP_SIZE, ways=WAYS, **options)
    head.take_network(network)
    head.double()
    head.layer.data.normal_(std=0.2)
    images, support, queries = torch.randn(22, 3, 4, 4).double(), torch.arange(12), 12 + torch.arange(10)
    return head, network, images, support.view(2, WAYS, SHOTS), queries.view(2, 5)


def plain_logits(weights, images):
    kernel, scale, shift, layer = weights
    features = batch_norm(conv2d(images, kernel), None, None, scale, shift, training=True).tanh().flatten(1)
    return DIM**0.5 * features @ layer[:, :-1].T + layer[:, -1]


def plain_episode(weights, shown, asked, moving, second_order):
    for _ in range(STEPS):
        loss = cross_entropy(plain_logits(weights, shown), SHOWN)
        gradients = torch.autograd.grad(loss, weights, create_graph=second_order)
        weights = [
            w - STEP_SIZE * g if at in moving else w for at, (w, g) in enumerate(zip(weights, gradients, strict=True))
        ]
    return plain_logits(weights, asked)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize(("kind", "moving"), [(MAML, range(4)), (ANIL, [3])])
def test_answers_and_outer_gradients_are_those_of_a_plain_loop(kind, moving, first_order):
    head, network, images, support, queries = episode(kind, first_order=first_order)
    weights, labels = [*network.parameters(), head.layer], torch.arange(10) % WAYS
    ours = head.on_images(network, images.__getitem__, support, queries).logits
    plain = torch.stack(
        [
            plain_episode(weights, images[s.flatten()], images[q], moving, not first_order)
            for s, q in zip(support, queries, strict=True)
        ]
    )
    assert_close(ours, plain)
    assert_close(
        *(torch.autograd.grad(cross_entropy(logits.flatten(0, 1), labels), weights) for logits in (ours, plain))
    )


def plain_l2f(head, weights, shown, asked):
    gradients = torch.autograd.grad(cross_entropy(plain_logits(weights, shown), SHOWN), weights)
    factors = head.attenuator(torch.stack([gradient.mean() for gradient in gradients]))
    return plain_episode([f * w for f, w in zip(factors, weights, strict=True)], shown, asked, range(4), True)


def plain_learned_loss(loss, states, of_episode):
    generated = loss.adapter(of_episode) * loss.gates
    w1, b1, w2, b2 = (w * (1 + generated[at]) + generated[4 + at] for at, w in enumerate(loss.network.parameters()))
    return ((states @ w1.T + b1).relu() @ w2.T + b2).mean()


def plain_metal(head, weights, shown, asked):
    def scaled(values):
        return (values - values.mean()) / values.std()

    for of_support, of_queries in zip(head.support_losses, head.query_losses, strict=True):
        logits, guesses, means = plain_logits(weights, shown), plain_logits(weights, asked), [w.mean() for w in weights]
        loss = cross_entropy(logits, SHOWN)
        task = torch.stack([loss, *means])
        examples = torch.stack(
            [torch.cat([task, row, torch.eye(WAYS)[y]]) for row, y in zip(logits, SHOWN, strict=True)]
        )
        entropies = torch.distributions.Categorical(logits=guesses).entropy()
        queries = scaled(
            torch.stack([torch.stack([*means, *row, -h]) for row, h in zip(guesses, entropies, strict=True)])
        )
        loss = loss + plain_learned_loss(of_support, scaled(examples), scaled(task))
        loss = loss + plain_learned_loss(of_queries, queries, queries.mean(0))
        gradients = torch.autograd.grad(loss, weights, create_graph=True)
        weights = [w - STEP_SIZE * g for w, g in zip(weights, gradients, strict=True)]
    return plain_logits(weights, asked)


@pytest.mark.parametrize(("kind", "plain"), [(L2F, plain_l2f), (MeTAL, plain_metal)])
def test_the_changed_inner_loops_are_those_of_plain_ones(kind, plain):
    head, network, images, support, queries = episode(kind)
    for name, gates in head.named_parameters():
        if name.endswith("gates"):
            gates.data.normal_()
    ours = head.on_images(network, images.__getitem__, support[:1], queries[:1]).logits[0]
    expected = plain(head, [*network.parameters(), head.layer], images[support[0].flatten()], images[queries[0]])
    assert_close(ours, expected)
    weights, labels = [*network.parameters(), *head.parameters()], torch.arange(5) % WAYS
    losses = (cross_entropy(logits, labels) for logits in (ours, expected))
    assert_close(*(torch.autograd.grad(loss, weights, materialize_grads=True) for loss in losses))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l2f", "metal"])
def test_a_run_keeps_the_weights_of_its_inner_loop(cli, name):
    network = [
        "--encoder.name=lenet",
        "--encoder.pretrained=false",
        "--model.train_encoder=true",
        "--data.train_images=20",
    ]
    head = [f"--model.head={name}", "--model.head.init_args.steps=1", "--model.controls=[cosine]"]
    cli("run", *EPISODES, *network, *head, "--trainer.max_epochs=1", "--run_dir=run")
    cli(
        "evaluate",
        "digits",
        "--model=run",
        "--ways",
        "5",
        "3",
        "--shots=1",
        "--queries=5",
        "--episodes=9",
        "--output=out",
    )
    found = {row["ways"]: float(row["accuracy"]) for row in table_of("out/table.csv") if row["head"] == name}
    assert found["5"] == pytest.approx(results_of("run")["heads"][name]["accuracy"], abs=1e-3)
    assert ("3" in found) == (name == "l2f")
    cli("test", "--ckpt_path=run", "--data.ways=3", "--run_dir=narrow", status=0 if name == "l2f" else 2)


@pytest.mark.parametrize("kind", [MAML, ANIL, L2F, MeTAL])
def test_a_frozen_network_adapts_in_a_test_and_is_left_as_it_was(kind):
    head, network, images, support, queries = episode(kind)
    head.eval()
    expected, before = head.on_images(network, images.__getitem__, support, queries).logits, copy.deepcopy(network)
    with torch.no_grad():
        assert_close(
            head.on_images(network.requires_grad_(False), images.__getitem__, support, queries).logits, expected
        )
    assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert not network[1].training
    assert network[1].track_running_stats
    assert network[1].num_batches_tracked == 0
    head.train().on_images(network, images.__getitem__, support, queries)
    assert network[1].num_batches_tracked == 2  # Once for each episode's queries.


@pytest.mark.parametrize("ways", [WAYS, 4])
def test_on_features_the_last_layer_descends_as_sgd_would(ways):
    head = episode(MAML)[0]
    support, labels = torch.randn(2, ways, SHOTS, DIM).double() / 3, torch.arange(ways).repeat_interleave(SHOTS)
    for examples, summary in zip(support.flatten(1, 2), head.summarize(support), strict=True):
        layer = nn.Parameter(head.layer.detach().clone() if ways == WAYS else torch.zeros(ways, DIM + 1).double())
        optimizer = torch.optim.SGD([layer], STEP_SIZE)
        for _ in range(STEPS):
            optimizer.zero_grad()
            cross_entropy(DIM**0.5 * examples @ layer[:, :-1].T + layer[:, -1], labels).backward()
            optimizer.step()
        assert_close(summary, layer)
        assert_close(head.fit_classes(examples, labels).classes, layer)
        twice = [0, 1, *range(len(labels))]  # The first class has each of its examples twice.
        assert_close(head.fit_classes(examples[twice], labels[twice]).classes, layer)
