"""Loading a checkpoint's tokenizer, and making sure that it is the one that its files describe."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from effdim.errors import EffdimError, first_line
from effdim.models.location import Location, folder_version

TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "config.json")
_PROBE = (
    " So, one and two. It's THE café at No. 12345, isn't it?\n\n1. 第一回 — naïve\n"
    "rows = [\n    1, 72,\n\tx_2 += 3.14;\n]  I'LL see camelCase/URLs"
)


@dataclass(frozen=True)
class Tokenizers:
    main: Any  # as transformers gives it, with the chat template
    for_text: Any
    lower_case: bool = False
    warnings: tuple[str, ...] = ()


def load_tokenizers(location: Location, name: str) -> Tokenizers:
    try:
        return _load(location, location.commit or folder_version(Path(location.name)))
    except Exception as error:  # transformers has no common class of errors
        if "trust_remote_code" in str(error):
            raise
        raise no_tokenizer(name, f" ({first_line(error)})") from None


def no_tokenizer(name: str, cause: str = "") -> EffdimError:
    return EffdimError(
        f"{name} has no working tokenizer{cause}.\nName one with model.tokenizer=hub/id or a "
        "folder, or save one beside it with tokenizer.save_pretrained."
    )


@lru_cache(maxsize=1)
def _load(location: Location, version: Hashable) -> Tokenizers:
    """Kept for the next job, because tokenizers 0.23 never frees an instance's word cache."""
    main = transformers.AutoTokenizer.from_pretrained(location.name, **location.options)
    lower_case = bool(location.json("sentence_bert_config.json").get("do_lower_case"))
    built = getattr(main, "backend_tokenizer", None)
    path = location.file("tokenizer.json")
    if built is None or path is None:
        return Tokenizers(main, main, lower_case)
    saved = Tokenizer.from_file(str(path))
    if _agree(built, saved):
        return Tokenizers(main, main, lower_case)
    # transformers rebuilds a tokenizer from its class, which can lose a step such as splitting
    # digits. Other differences may be meant: tokenizer_config.json can ask for lower case.
    if str(built.normalizer) == str(saved.normalizer):
        own = transformers.PreTrainedTokenizerFast.from_pretrained(
            location.name, **location.options
        )
        if _agree(own.backend_tokenizer, saved):
            return Tokenizers(main, own, lower_case)
    warning = (
        f"{type(main).__name__}, which is used, gives other ids than tokenizer.json. To use that "
        "file as it is, set tokenizer_class in tokenizer_config.json to PreTrainedTokenizerFast."
    )
    return Tokenizers(main, main, lower_case, (warning,))


def _agree(built: Tokenizer, saved: Tokenizer) -> bool:
    """After the first tokens, which depend on whether a space is put in front."""
    ids = []
    for each in (built, saved):
        each.no_padding()
        each.no_truncation()
        ids.append(each.encode(_PROBE, add_special_tokens=False).ids)
    shared = min(map(len, ids)) - 3
    return ids[0][-shared:] == ids[1][-shared:]
