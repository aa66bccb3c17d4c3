import numpy as np
import pytest
import tiny
import torch
from sklearn.decomposition import PCA

from effdim.analyses.projection.work import search_grid, smallest_within
from effdim.errors import EffdimError


def ablate(measure, model=None, **settings):
    loaded = {"model": model, "tokenizer": tiny.tokenizer()} if model else {}
    return measure(ablation="project", control="none", count=1, **loaded | settings)


def test_keeping_all_components_changes_nothing(measure):
    model = tiny.gpt2()
    rows = ablate(measure, model, threshold=1, layers=[0, 1, 3]).ablation.query("k == 32")
    assert len(rows) == 6
    assert rows[["kl", "loss_rise"]].abs().max(axis=None) < 1e-4


def test_a_subspace_that_the_model_was_built_on_is_recovered(measure):
    # The stream lives in 6 directions. The other 26 carry more than 5% of the variance, which
    # effdim counts and which nothing reads.
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(
        num_hidden_layers=2, vocab_size=tiny.VOCABULARY, initializer_range=0.1, **sizes
    )
    model = LlamaForCausalLM(config)
    used = torch.arange(32) < 6
    with torch.no_grad():
        model.model.embed_tokens.weight.normal_().mul_(torch.where(used, 1, 0.2))
        model.lm_head.weight.normal_(0, 0.4)
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.mul_(used)
            elif "o_proj" in name or "down_proj" in name:
                weight.mul_(used[:, None])
    found = ablate(measure, model, fit_windows=16, length=64).functional
    assert found["functional_dim"].tolist() == [6, 6]
    assert (found["effdim"] > 12).all()


@pytest.mark.parametrize("keep_logits", [0, 2**28])
@torch.no_grad()
def test_the_damage_is_that_of_a_plain_projection(measure, monkeypatch, keep_logits):
    monkeypatch.setattr("effdim.models.intervention.KEPT_LOGITS", keep_logits)
    model = tiny.gpt2()
    model.transformer.wpe.weight[9] *= 300  # a second sink
    result = ablate(measure, model, layers=[2], threshold=0.7, fit_windows=3, eval_windows=2)

    ids = torch.tensor(tiny.tokenizer()(tiny.PROSE)["input_ids"][: 5 * 64]).view(5, 64)
    ordinary = [at for at in range(64) if at not in (0, 9)]
    fit = model(ids[:3], output_hidden_states=True).hidden_states[2][:, ordinary]
    pca = PCA(0.7).fit(fit.reshape(-1, 32).double())

    def project(module, args, state):
        for rows in state:
            rows[ordinary] = torch.tensor(
                pca.inverse_transform(pca.transform(rows[ordinary]))
            ).float()

    before = [model(each[None], labels=each[None]).loss for each in ids[3:]]
    model.transformer.h[1].register_forward_hook(project)
    rises = np.subtract([model(each[None], labels=each[None]).loss for each in ids[3:]], before)

    assert result.functional["effdim"].tolist() == [pca.n_components_]
    top, random = result.ablation.query(f"k == {pca.n_components_}").to_dict("records")
    assert top["loss_rise"] == pytest.approx(rises.mean(), abs=1e-5)
    assert top["loss_rise_high"] == pytest.approx(
        rises.mean() + 12.706 * np.ptp(rises) / 2, abs=1e-3
    )
    assert random["subspace"] == "random" and random["kl"] > top["kl"] > 0
    assert (
        ",".join(top) == "layer,subspace,k,kl,kl_low,kl_high,loss_rise,loss_rise_low,loss_rise_high"
    )


@pytest.mark.parametrize("needed", [0, 1, 12, 13, 500, 767, 768])
def test_the_search_is_exact_to_its_resolution_and_frugal(needed):
    tried = []
    found = smallest_within(search_grid(768), lambda k: tried.append(k) or needed - k, 0.5)
    assert needed <= found < needed + 12 and len(tried) <= 7


def test_no_size_beyond_the_rank_of_the_basis_is_reported(measure):
    with pytest.warns(UserWarning, match=r"Raise ablation\.fit_windows"):
        result = ablate(measure, length=16, fit_windows=1, layers=[1], threshold=0.5)
    assert result.functional["ceiling"].tolist() == [15 - 1]
    assert result.functional["functional_dim"].isna().all()
    assert result.ablation["k"].max() == 14
    assert "nan" not in result.summary()


@pytest.mark.parametrize(("length", "windows"), [(5, 9), (9, 5), (10, 4), (64, 4)])
def test_the_default_fit_has_more_rows_than_the_width(measure, length, windows):
    result = measure(ablation="project", length=length, layers=[2], draw="auto", control="none")
    assert result.settings.ablation.fit_windows == windows
    assert result.functional["functional_dim"].notna().all()


def test_the_default_fit_takes_as_many_short_records_as_it_needs(measure):
    ids = tiny.prose_ids()
    records = [ids[9 * at :][: 2 + at % 3] for at in range(40)]
    options = {"pack": False, "min_tokens": 2, "pool": 8, "control": "none", "layers": [2]}
    result = measure(records, ablation="project", **options)
    assert result.settings.ablation.fit_windows == 17  # 1 + 2 + 3 rows in every three


def test_a_window_of_one_token_is_refused(measure, no_weights):
    no_weights()
    records = ["The first of them.", "a", "The third of them.", "The last of them."]
    sizes = {"fit_windows": 2, "eval_windows": 2, "pack": False, "pool": 2}
    with pytest.raises(EffdimError, match=r"1 of its 4 windows .*\nSet dataset.min_tokens=2"):
        ablate(measure, text=records, min_tokens=1, **sizes)
