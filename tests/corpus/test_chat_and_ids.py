import copy
import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from oracle import assert_spectra_close, svd_spectrum

from effdim import EffdimError
from effdim.api.from_model import plan_for

TEMPLATE = (
    "{% for turn in messages %}<s>{{ turn.role }}\n{{ turn.content | trim }}</s>\n{% endfor %}"
)
CHATS = [
    [
        {"role": "user", "content": " user "},  # as the template spells the role
        {"role": "assistant", "content": tiny.PROSE[at : at + 40].strip()},
    ]
    for at in range(100, 900, 100)
]
IDS = tiny.tokenizer()(tiny.PROSE[:2000])["input_ids"]


@pytest.fixture
def tokenizer():
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def jsonl(folder, rows):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


@pytest.mark.parametrize("tokens", ["all", "assistant"])
@torch.no_grad()
def test_a_conversation_is_a_window_of_the_templates_ids(measure, tokenizer, tmp_path, tokens):
    rows = []
    for chat in CHATS:
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        states = tiny.gpt2().transformer(torch.tensor([ids])).last_hidden_state[0]
        answer = len(tokenizer.encode(chat[1]["content"]))
        rows.append(states if tokens == "all" else states[-2 - answer : -2])
    source = jsonl(tmp_path, [{"id": "ab", "messages": chat} for chat in CHATS])
    result = measure(source, tokenizer=tokenizer, tokens=tokens, pool=8, count=1)
    assert_spectra_close(result.spectra["real/raw/0"][-1], svd_spectrum(torch.cat(rows)), 1e-5)
    assert result.settings.dataset.pack is False
    assert not result.profile.query("metric == 'distinct_tokens' and condition == 'gap'")[
        "mean"
    ].any()


def test_a_control_leaves_the_template_in_place(model_folder, tokenizer):
    plan = plan_for(model_folder, CHATS, tokenizer, {"pool": 2})
    real, control = (each.windows[0] for each in plan.conditions)
    assert tokenizer.decode(control.ids[real.special]) == "<s>user\n</s>\n<s>assistant\n</s>\n"
    assert sorted(control.body) == sorted(real.body) and (control.body != real.body).any()


def test_other_spellings_of_a_conversation(measure, tokenizer, tmp_path):
    roles = {"user": "human", "assistant": "gpt"}
    shared = [[{"from": roles[x["role"]], "value": x["content"]} for x in chat] for chat in CHATS]
    parts = [[x | {"content": [{"type": "text", "text": x["content"]}]} for x in y] for y in CHATS]
    pd.DataFrame({"prompt": "Hello there", "messages": CHATS}).to_parquet(tmp_path / "a.parquet")
    forms = [
        CHATS,
        parts,
        jsonl(tmp_path, [{"conversations": x} for x in shared]),
        tmp_path / "a.parquet",
    ]
    fields = [None, None, "conversations", None]
    results = [
        measure(x, tokenizer=tokenizer, pool=4, field=y) for x, y in zip(forms, fields, strict=True)
    ]
    assert len({each.record.text.token_ids_sha256 for each in results}) == 1


def test_mistakes_about_chats(measure, tokenizer):
    with pytest.raises(EffdimError, match="no chat template"):
        measure(CHATS)
    with pytest.raises(EffdimError, match="needs conversations"):
        measure(tokens="assistant")
    with pytest.raises(EffdimError, match=r"No record .* within 10 tokens"):
        measure(CHATS, tokenizer=tokenizer, tokens="assistant", length=10)
    with pytest.raises(EffdimError, match="template decides"):
        measure(CHATS, tokenizer=tokenizer, bos="always")
    with pytest.warns(UserWarning, match="chat data, but not in this model's template"):
        measure("<|im_start|>user\nHello.<|im_end|>\n" + tiny.PROSE, tokenizer=tokenizer)


@pytest.mark.parametrize("bos", ["auto", "always"])
def test_a_text_that_has_the_template_gets_the_trainers_ids(measure, tokenizer, bos):
    texts = [tokenizer.apply_chat_template(chat, tokenize=False) for chat in CHATS]
    options = {"tokenizer": tokenizer, "pack": False, "pool": 2, "count": 1}
    result = measure(texts, bos=bos, **options)
    assert (
        result.record.text.token_ids_sha256
        == measure(CHATS, **options).record.text.token_ids_sha256
    )
    assert {"<s>", "</s>"} <= set(result.sinks["token"])


def test_a_column_of_ids_is_read_as_tokens(measure, tmp_path):
    rows = [
        {
            "split": "train",
            "input_ids": [*IDS[at : at + 50], 1, 1],
            "attention_mask": [1] * 50 + [0, 0],
        }
        for at in range(0, 150, 50)
    ]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    for source in (jsonl(tmp_path, rows), tmp_path / "a.parquet"):
        assert measure(source).samples.equals(measure().samples)


def test_ids_keep_their_special_tokens_once(model_folder):
    plan = plan_for(model_folder, [[0, *IDS[:9], 2, 7]], None, {"pack": False, "bos": "always"})
    (window,) = plan.conditions[0].windows
    assert window.ids.tolist() == [0, *IDS[:9], 2, 7]
    assert np.flatnonzero(window.special).tolist() == [0, 10]


@pytest.mark.parametrize(("bad", "message"), [(400, "only 400 embeddings"), (-100, "-100 is no")])
def test_ids_are_checked_against_the_vocabulary(measure, bad, message):
    with pytest.raises(EffdimError, match=message):
        measure([[*IDS[:20], bad, *IDS[20:]]])


def test_ids_in_other_guises(measure, tmp_path):
    rows = [IDS[at : at + 16] for at in range(0, 128, 16)]
    table = pd.DataFrame(
        {"id": [f"{n}cafe" * 9 for n in range(8)], "split": "train", "input_ids": rows}
    )
    table.to_csv(tmp_path / "a.csv")
    for given in (torch.tensor(rows), np.array(rows), tmp_path / "a.csv"):
        assert measure(given).samples.equals(measure().samples)
    for padded in ([[*x, *[1] * 8] for x in rows], [[1, *x] for x in rows]):
        assert measure(padded).samples.equals(measure().samples)
    for end_of_text in (0, 2):
        with pytest.raises(EffdimError, match=f"padded with {end_of_text}"):
            measure([[*each, *[end_of_text] * 8] for each in rows])
    with pytest.raises(EffdimError, match="list of strings"):
        measure([tmp_path / "a.csv"])
