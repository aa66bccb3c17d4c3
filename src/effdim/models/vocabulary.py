"""A tokenizer, reduced to what the corpus needs."""

from typing import Any

import numpy as np

from effdim.corpus.window import Vocabulary
from effdim.errors import EffdimError

MIN_ORDINARY = 4  # without its files, transformers makes an all but empty tokenizer


def vocabulary_of(tokenizer: Any, bos: str, name: str) -> Vocabulary:
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {*tokenizer.all_special_ids, *(id for id, token in added.items() if token.special)}
    unknown = tokenizer.unk_token_id
    if unknown in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        unknown = None  # byte-level tokenizers name one, but never need it
    forbidden = special - {unknown}

    def tokenise(text: str, add_special: bool = False) -> list[int]:
        options = {"add_special_tokens": add_special, "split_special_tokens": True}
        return list(tokenizer(text, verbose=False, **options)["input_ids"])

    def spelled(token: int) -> list[int]:
        letters = tokenizer.convert_tokens_to_ids(list(tokenizer.convert_ids_to_tokens(token)))
        return [id for id in letters if id is not None and id not in forbidden]

    def encode(text: str) -> list[int]:
        ids = tokenise(text)
        if forbidden.isdisjoint(ids):
            return ids
        # SentencePiece vocabularies hold "</s>" as a piece, and match it whatever they are told.
        return [each for id in ids for each in (spelled(id) if id in forbidden else [id])]

    ordinary = np.array(sorted(set(tokenizer.get_vocab().values()) - special))
    # Made of its own tokens, since not every tokenizer can read English.
    probe = tokenizer.decode(ordinary[:: len(ordinary) // 16 + 1].tolist())
    plain, framed = tokenise(probe), tokenise(probe, add_special=True)
    if not plain or len(ordinary) < MIN_ORDINARY:
        raise EffdimError(
            f"{name} has no working tokenizer. Save one beside it with tokenizer.save_pretrained."
        )
    starts = [at for at in range(len(framed)) if framed[at : at + len(plain)] == plain]
    if not starts:
        raise EffdimError(f"Cannot tell which special tokens the tokenizer of {name} adds.")
    return Vocabulary(
        encode=encode,
        decode=lambda ids: tokenizer.decode(ids, clean_up_tokenization_spaces=False),
        prefix=_prefix(tuple(framed[: starts[0]]), tokenizer.bos_token_id, bos, name),
        suffix=tuple(framed[starts[0] + len(plain) :]),
        ordinary=ordinary,
        unknown=unknown,
    )


def _prefix(added: tuple[int, ...], bos_id: int | None, bos: str, name: str) -> tuple[int, ...]:
    if bos == "never":
        return ()
    if bos == "auto" or added:
        return added
    if bos_id is None:
        raise EffdimError(f"{name} has no beginning-of-sequence token. Use model.bos=auto.")
    return (bos_id,)
