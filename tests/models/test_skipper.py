import pytest
import tiny
import torch
from models.test_head import build, network_of

from effdim import EffdimError
from effdim.models.intervention import Skipper
from effdim.models.network import running

IDS = torch.tensor([tiny.prose_ids()[:20]])


def test_no_block_runs_again_on_an_input_that_it_has_seen():
    model = tiny.gpt2(n_layer=5)
    ran = []
    with running(model):
        skipper = Skipper(network_of(model))
        intact = skipper.intact(IDS, keep_log_probs=True)
        for number, block in enumerate(model.transformer.h, 1):
            block.mlp.register_forward_hook(lambda *_, number=number: ran.append(number))
        list(skipper.damages(intact, [2], [1, 3, 4, 5]))
    without_2 = [3, 4, 5]
    assert ran == [*without_2, *[3, 4, 5], *[4, 5], *[5]]


def test_blocks_that_share_their_weights_are_refused():
    model = tiny.gpt2()
    model.transformer.h[2] = model.transformer.h[0]
    with running(model), pytest.raises(EffdimError, match="none can be removed exactly"):
        Skipper(network_of(model))


def test_blocks_that_share_their_keys_are_refused():
    model = build(
        "gemma4_text",
        num_hidden_layers=4,
        num_kv_shared_layers=2,
        layer_types=["sliding_attention", "full_attention"] * 2,
        vocab_size_per_layer_input=tiny.VOCABULARY,
    )
    with running(model), pytest.raises(EffdimError, match="none can be removed exactly"):
        Skipper(network_of(model))
