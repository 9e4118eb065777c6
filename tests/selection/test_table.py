"""The table of heads, and what holds for every row of it."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from conftest import CLASSIFICATION, EPISODES, ROOT, results_of
from plain_trainers import FEW, SMALL, fitted, scored
from torch.nn.functional import normalize
from torch.testing import assert_close

from hypmetric import ClassificationData, ClassificationTask, EpisodicData, EpisodicTask, InputError
from hypmetric.predictor.export import export
from hypmetric.predictor.predictor import Predictor
from hypmetric.selection.making import build_head
from hypmetric.selection.table import HEADS

ON_FEATURES = [name for name in HEADS if not HEADS[name].needs_encoder]  # test_encoder_training.py has the others.


def tuned(name):
    """Those of these settings that the head has. Validation is then free to choose another curvature."""
    wanted = {"curvature": "tuned", "base_curvature": 0.9}
    return {key: value for key, value in wanted.items() if key in HEADS[name].keys or name == "hyperbolic"}


@pytest.mark.parametrize("name", [name for name in ON_FEATURES if not HEADS[name].head.can.classification])
def test_a_head_for_episodes_refuses_classification_before_any_work(name):
    for keywords in ({"head": name}, {"controls": [name]}):
        with pytest.raises(InputError, match="scores episodes only"):
            ClassificationTask("identity", **keywords)


@pytest.mark.parametrize("name", [name for name in HEADS if HEADS[name].head.can.classification])
def test_live_reloaded_and_exported_answers_agree(name):
    task, data = ClassificationTask("identity", head=name, **tuned(name), **SMALL), ClassificationData("digits")
    fitted(task, data).save_checkpoint("a.ckpt")
    images = ClassificationData("digits").supplier.inputs_of("test")(data.splits.rows["test"][:40])
    reloaded, predictor = ClassificationTask.load_from_checkpoint("a.ckpt").eval(), Predictor.load(Path("a.ckpt"))
    predictor.save(Path("saved.pt"))
    export(predictor, Path("export"), ["pt2"])
    with torch.no_grad():
        features = task.eval().encoder(images)
        live, again = (one.head.classify(one.head.preparation(features)).logits for one in (task, reloaded))
        assert_close(again, live, rtol=0, atol=0)
        expected = (task.built.calibration.logit_scale * live).softmax(-1)
        assert_close(Predictor.load(Path("saved.pt"))(features)[0], expected)
        assert_close(torch.export.load("export/model.pt2").module()(images)[0], expected, atol=1e-4, rtol=1e-3)
    assert scored(reloaded, data) == scored(task, data)


@pytest.mark.parametrize("name", ON_FEATURES)
def test_a_head_scores_episodes_if_it_says_so(name):
    if not HEADS[name].head.can.episodes:
        with pytest.raises(InputError, match="cannot score episodes"):
            EpisodicTask("identity", head=name)
        return
    task, data = EpisodicTask("identity", head=name, **tuned(name), **SMALL), EpisodicData("digits", **FEW)
    fitted(task, data).save_checkpoint("a.ckpt")
    metrics = scored(task, data)
    assert metrics["test/accuracy"] > 50
    assert scored(EpisodicTask.load_from_checkpoint("a.ckpt"), data) == metrics


@pytest.mark.parametrize("name", [name for name in ON_FEATURES if HEADS[name].head.can.episodes])
def test_a_head_is_transductive_if_it_says_so_and_the_order_of_the_queries_changes_nothing(name):
    torch.manual_seed(0)
    head, centres = build_head(name, {}, 12).double().eval(), torch.randn(3, 4, 1, 12).double()
    support, queries = (normalize(centres + torch.randn(3, 4, count, 12), dim=-1) for count in (2, 5))
    queries, order = queries.flatten(1, 2), torch.randperm(20)
    with torch.no_grad():
        logits = head(support, queries)
        assert_close(head(support, queries[:, order]), logits[:, order], atol=1e-4, rtol=1e-4)
        assert_close(head(support[1], queries[1]), logits[1], atol=1e-3, rtol=1e-3)
        assert torch.allclose(head(support, queries[:, :7]), logits[:, :7], atol=1e-5) != head.can.transductive


def test_a_control_with_weights_is_trained_on_the_base_classes(cli):
    flags = ["--model.whiten=0", "--data.train_episodes=60", "--data.val_episodes=60", "--data.test_episodes=200"]
    cli("run", *EPISODES, *flags, "--model.head=cosine", "--model.controls=[hyp_protonet]", "--run_dir=run")
    results = results_of("run")
    assert results["gains"]["hyp_protonet"]["points"] < -results["gains"]["hyp_protonet"]["ci95"]
    cli("test", "--ckpt_path=run", "--run_dir=again")
    assert results_of("again")["heads"] == results["heads"]


def test_a_head_with_nothing_to_learn_is_tuned_as_its_control_is(cli):
    cli("run", *EPISODES, "--data.shots=5", "--model.head=logistic", "--model.controls=[cosine]", "--run_dir=head")
    cli("run", *EPISODES, "--data.shots=5", "--model.controls=[logistic]", "--run_dir=control")
    assert list(results_of("head")["heads"]) == ["logistic", "hyperbolic", "cosine"]
    assert results_of("head")["heads"]["logistic"] == results_of("control")["heads"]["logistic"]
    penalty = results_of("control")["controls"]["logistic"]["options"]["inverse_penalty"]
    assert EpisodicTask.load_from_checkpoint("head").head.inverse_penalty == penalty != 10


def test_a_head_and_a_control_of_one_name_keep_their_own_answers(cli):
    weak = ["--model.head=logistic", "--model.head.init_args.inverse_penalty=0.0001"]
    cli("run", *CLASSIFICATION, *weak, "--model.controls=[logistic]", "--run_dir=run")
    results = results_of("run")
    assert results["heads"]["logistic"]["accuracy"] < results["heads"]["logistic_control"]["accuracy"]
    assert results["gain"]["over"] in results["controls"]
    cli("test", "--ckpt_path=run", "--run_dir=again")
    assert results_of("again")["heads"] == results["heads"]


def test_heads_that_cannot_be_controls_are_refused(refused):
    assert "must be trained" in refused("run", *CLASSIFICATION, "--model.controls=[hyp_protonet]")
    with pytest.raises(InputError, match="use --task episodic"):  # Before it has met any data.
        ClassificationTask(controls=["hyp_protonet"])
    assert "cannot score episodes" in refused("run", *EPISODES, "--model.controls=[mlp]")
    assert "Did you mean 'cosine'" in refused("run", *EPISODES, "--model.controls=[cosin]")


def test_the_command_lists_every_head(cli):
    listed = {line.split()[0]: line for line in cli("list", "--heads").out.splitlines()[1:] if line}
    for name, method in HEADS.items():
        assert method.source in listed[name]
        assert ("episodes" in listed[name]) == method.head.can.episodes


def test_a_head_that_a_file_of_the_section_names_is_recorded(cli):
    Path("model.yaml").write_text("head: hyp_protonet")
    cli("fit", *EPISODES, "--model=model.yaml", "--run_dir=run")
    assert "hyp_protonet" in cli("test", "--ckpt_path=run").out


def test_a_head_with_no_weights_is_prepared_as_its_control_is(cli):
    flags = ["--analysis=false", "--trainer.max_epochs=1", "--model.controls=[cosine]"]
    cli("run", "digits", *flags, "--model.head=euclidean", "--run_dir=run")
    assert results_of("run")["heads"]["euclidean"]["accuracy"] > 92  # With logistic regression's it is 89.


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model.head=null"], "needs a name"),
        (["--model.head.init_args.foo=1"], "has no option 'foo'"),
        (["--model.head=adaptive_transductive", "--model.head.init_args.sharpnes=2"], "has no option 'sharpnes'"),
        (["--model.head.init_args.rank=8"], "as model.rank"),
        (["--model.head={class_path: mlp, init_args: 3}"], "`name: value` pairs"),
        (["--model.head=mlp", "--model.head.init_args.width=-1"], "must be like 512"),
        (["--model.head=mlp", "--model.head.init_args.dropout=much"], "must be like 0.2"),
        (["--model.head=logistic", "--model.head.init_args.inverse_penalty=0"], "above 0"),
        (["--model.head=laplacianshot", "--model.head.init_args.adopted=many"], "adopted must be of the type int"),
        (["--model.head=laplacianshot", "--model.head.init_args.adopted=-3"], "not negative"),
    ],
)
def test_wrong_options_are_refused(refused, flags, words):
    assert words in refused("fit", *CLASSIFICATION, *flags)


@pytest.mark.parametrize("keywords", [{"precision": "float16"}, {"fit": "stretch"}, {"geometry": "flat"}])
def test_a_keyword_outside_its_choices_is_refused(keywords):
    with pytest.raises(InputError, match=f"{next(iter(keywords))} must be one of"):
        EpisodicTask("identity", **keywords)


def test_the_manual_gives_the_defaults_that_the_heads_have():
    listed = re.findall(r"(?m)^\| `([\w+]+)` \| `(\w+)` \| ([\d.]+) \|", (ROOT / "docs/heads.md").read_text())
    assert len(listed) > 10
    for name, option, value in listed:
        assert inspect.signature(HEADS[name].head).parameters[option].default == float(value)
