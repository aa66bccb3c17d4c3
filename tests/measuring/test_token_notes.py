import re

import numpy as np
import pytest
import tiny
import torch

import effdim

IDS = tiny.tokenizer()(tiny.PROSE[:900])["input_ids"][:64]


def notes_of(measure, model, **settings):
    result = measure(model=model, tokenizer=tiny.tokenizer(), count=1, control="none", **settings)
    return " ".join(result.record.notes)


def test_a_mask_that_drops_many_tokens_says_which(measure):
    model, common = tiny.gpt2(), int(np.bincount(IDS[1:]).argmax())
    assert "drops" not in notes_of(measure, model)
    model.transformer.wte.weight.data[common] *= 30
    times, token = IDS[1:].count(common), tiny.tokenizer().decode([common])
    notes = notes_of(measure, model)
    assert f"no_sinks drops {times / 64:.1%}" in notes and f"{token!r} {times} times, at " in notes
    assert "drops" not in notes_of(measure, model, views=["raw"])


def test_a_few_tokens_of_low_norm_that_hold_the_variance_are_named(measure):
    # Every state is far from the origin, but for three.
    model = tiny.gpt2()
    model.transformer.wpe.weight.data += (
        5 * ~torch.isin(torch.arange(64), torch.tensor([7, 8, 20]))[:, None]
    )
    notes = notes_of(measure, model, views=["no_sinks", "standardized"])
    for view in ("no_sinks", "standardized"):
        assert re.search(f"In {view}, a few tokens hold over half .* in layers? 0", notes)
    assert sum(repr(tiny.tokenizer().decode([IDS[at]])) in notes for at in (7, 8, 20)) >= 2
    assert "a few tokens" not in notes_of(measure, tiny.gpt2(), views=["no_sinks", "standardized"])


def test_a_very_short_record_cannot_hide_a_sink(measure):
    model, sink = tiny.gpt2(), tiny.tokenizer().convert_tokens_to_ids("#")
    model.transformer.wte.weight.data[sink] *= 100
    records = [IDS[:20], IDS[20:40], [sink, sink], [5, sink, sink], [5, 6, 7]]
    options = {"pack": False, "min_tokens": 1, "pool": 5, "count": 1, "control": "none"}
    sinks = measure(records, model=model, tokenizer=tiny.tokenizer(), **options).sinks
    assert sinks.query("position > 0")[["window", "position"]].values.tolist() == [
        [2, 1],
        [3, 1],
        [3, 2],
    ]


def test_a_row_for_each_window_gets_no_note_about_sink_tokens(measure):
    model = tiny.gpt2()
    model.transformer.wpe.weight.data[0] *= 300
    assert "Sink tokens hold over half" in notes_of(measure, model, pool=8)
    for rows in ("mean", "last"):
        assert "over half" not in notes_of(measure, model, pool=8, rows=rows)


def test_notes_call_layers_what_the_tables_do(measure):
    short = measure(length=8, count=1, control="none", views=["raw"], threshold=0.999)
    assert "near its ceiling in layers 0–3 and the final norm (" in " ".join(short.record.warnings)
    states = {name: np.random.default_rng(0).standard_normal((200, 8)) for name in ("in", "out")}
    states["out"][0] *= 1e3
    record = effdim.from_states(states).record
    assert "near its ceiling in layer 'in' (" in " ".join(record.warnings)
    assert "variance in layer 'out' (" in " ".join(record.notes)


def test_tokens_that_dominate_the_final_norm_alone_put_no_finding_in_doubt(measure):
    def enlarge(module, inputs, output):
        output[:, 5:6] *= 100

    model = tiny.gpt2()
    model.transformer.ln_f.register_forward_hook(enlarge)
    result = measure(model=model, tokenizer=tiny.tokenizer(), length=16, pool=8, threshold=0.5)
    assert "variance in the final norm" in " ".join(result.record.notes)
    assert "caveat" not in result.summary()


def test_a_control_that_loses_more_sinks_than_the_text_puts_the_gap_in_doubt():
    real, control = np.random.default_rng(0).normal(size=(2, 6, 40, 64))
    views = ["raw", "no_sinks"]
    assert not effdim.from_states({"h": real}, {"h": control}, 0.5, views=views).record.warnings
    control[:, :8] *= 10
    with pytest.warns(UserWarning, match="In no_sinks, a sample has 40 rows and its control 32"):
        result = effdim.from_states({"h": real}, {"h": control}, 0.5, views=views)
    assert "its control 32" in result.summary() and "As measured" in result.summary()
