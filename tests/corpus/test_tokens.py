from functools import cache
from itertools import islice, repeat

import numpy as np
import pytest
import tiny
from transformers import AutoTokenizer, ByT5Tokenizer

from effdim import EffdimError
from effdim.corpus.tokens import pieces_of, token_stream
from effdim.models.tokenizer import Tokenizers
from effdim.models.vocabulary import vocabulary_of

RNG = np.random.default_rng(0)
TEXTS = {
    "prose": tiny.PROSE[:20_000],
    "chinese": "".join(map(chr, RNG.integers(0x4E00, 0x5200, 12_000))),
    "minified": "".join(f'<a class="c{n}"href=#x{n * n}>{n}</a>' for n in range(600)),
    "runs": "a" * 7001 + " " * 6003 + "1234567" * 900 + "\n" * 5001 + "-" * 4099 + " end",
    "emoji": "e\u0301👩‍👩‍👧 </s><|endoftext|>[SEP] " * 500,
}
NAMES = [
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "bytes",
]


def vocabulary_for(tokenizer, *rest):
    return vocabulary_of(Tokenizers(tokenizer, tokenizer), *rest)


@cache
def loaded(name):
    tokenizer = ByT5Tokenizer() if name == "bytes" else AutoTokenizer.from_pretrained(name)
    return tokenizer, vocabulary_for(tokenizer, "auto", name)


@pytest.mark.parametrize("name", NAMES)
def test_ids_equal_those_of_the_whole_text(name):
    encode = loaded(name)[1].encode
    for kind, text in TEXTS.items():
        for size in (2500, 3001):
            assert list(token_stream(pieces_of([text], size), encode)) == encode(text), kind


@pytest.mark.parametrize("file", ["hongloumeng.txt", "css_color.html"])
@pytest.mark.parametrize("name", [NAMES[0], NAMES[5]])
def test_ids_of_real_files(texts, file, name):
    tokenizer, vocabulary = loaded(name)
    text = (texts / file).read_text("utf-8")[:150_000].replace("\n", "").replace("</s>", "")
    expected = tokenizer(text, add_special_tokens=False)["input_ids"]
    assert list(token_stream(pieces_of([text]), vocabulary.encode)) == expected


@pytest.mark.parametrize("name", NAMES)
def test_a_window_gets_the_tokenizers_own_special_tokens(name):
    tokenizer, vocabulary = loaded(name)
    window = vocabulary.window(vocabulary.encode("A short one."))
    assert window.ids.tolist() == tokenizer("A short one.")["input_ids"]
    assert window.special.tolist() == [id in tokenizer.all_special_ids for id in window.ids]


@pytest.mark.parametrize("name", NAMES)
def test_text_that_looks_like_a_special_token_stays_text(name):
    tokenizer, vocabulary = loaded(name)
    ids = set(vocabulary.encode(" and ".join(tokenizer.all_special_tokens)))
    assert ids - {vocabulary.unknown} <= set(vocabulary.ordinary.tolist())
    assert not set(vocabulary.ordinary.tolist()) & set(tokenizer.all_special_ids)


def test_bos_can_be_forced_or_dropped():
    gpt2, bert, t5 = (loaded(NAMES[index])[0] for index in (0, 3, 5))
    assert vocabulary_for(gpt2, "always", "").prefix == (50256,)
    assert vocabulary_for(bert, "always", "").prefix == (101,)
    never = vocabulary_for(bert, "never", "")
    assert (never.prefix, never.suffix) == ((), (102,))
    with pytest.raises(EffdimError, match="no beginning-of-sequence"):
        vocabulary_for(t5, "always", "t5")


def test_an_endless_text_is_read_only_as_far_as_needed():
    source = repeat(tiny.PROSE, 10_000)
    tokens = token_stream(pieces_of(source), loaded(NAMES[0])[1].encode)
    assert len(list(islice(tokens, 8192))) == 8192
    assert len(list(source)) >= 9996


def test_one_endless_word_is_refused(monkeypatch):
    monkeypatch.setattr("effdim.corpus.tokens.MAX_UNBROKEN", 50_000)
    with pytest.raises(EffdimError, match="no stable token boundary"):
        list(token_stream(repeat("a" * 9000, 100), loaded(NAMES[3])[1].encode))
