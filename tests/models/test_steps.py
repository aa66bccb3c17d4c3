import pytest

from effdim.models.settings import ModelSettings, without_step


@pytest.mark.parametrize(
    ("name", "step", "rest"),
    [
        ("runs/gpt2/checkpoint-500/", 500, "runs/gpt2"),
        ("runs/a/checkpoint_0", 0, "runs/a"),
        ("/runs/a/ckpt-20", 20, "/runs/a"),
        ("a/step_200", 200, "a"),
        ("a/global_step300", 300, "a"),
        ("a/global_step_300/actor/huggingface", 300, "a/actor/huggingface"),
        ("a/iter_0000400", 400, "a"),
        ("a/epoch=2-step=500", 500, "a"),
        ("a/step1000-unsharded", 1000, "a/unsharded"),
        ("a/pythia-70m-step1000", 1000, "a/pythia-70m"),
        ("a/qwen2.5-0.5b_step_2", 2, "a/qwen2.5-0.5b"),
        ("a/llama-3.1-8b-checkpoint-8", 8, "a/llama-3.1-8b"),
        ("lab/Tiny-1.1B-step-1431k-3T", 1_431_000, "lab/Tiny-1.1B-3T"),
    ],
)
def test_a_step_is_read_from_the_usual_names(name, step, rest):
    assert (ModelSettings(name).with_step().step, without_step(name)) == (step, rest)


@pytest.mark.parametrize(
    "name",
    [
        "gpt2",
        "EleutherAI/pythia-70m",
        "runs/2024",
        "a/footstep_3",
        "a/step-1.5b",
        "a/checkpoint-7b",
        "lab/Step-3",
        "stepfun-ai/step3",
        "lab/zephyr-7b-iter3",
        "checkpoint-500/another-model",
    ],
)
def test_other_digits_are_no_step(name):
    assert (ModelSettings(name).with_step().step, without_step(name)) == (None, name)


def test_a_given_step_comes_before_the_revisions_and_that_before_the_names():
    revision = "stage1-step1000-tokens5B"
    assert ModelSettings("lab/step_7", revision).with_step().step == 1000
    assert ModelSettings("lab/step_7", revision, step=0).with_step().step == 0
