"""Writing a model, cut after a layer, as a sentence-transformers folder, and reading it back."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from effdim.models.checkpoint import Checkpoint
from effdim.models.device import memory_errors
from effdim.models.embedder import POOLINGS, Embedder
from effdim.models.exporting import in_its_own_dtype, merged, refusing, with_blocks
from effdim.models.network import trained_network
from effdim.models.quiet import quiet
from effdim.models.wrappers import inner_model


def cut_embedder(
    checkpoint: Checkpoint, own: Embedder | None, blocks: int, rows: str, scratch: Path
) -> Any:
    """Return a new SentenceTransformer with the first blocks. A plain one is pooled by `rows`."""
    whole = own.model if own else checkpoint.module or trained_network(checkpoint, "cpu").model
    with quiet(), memory_errors(), refusing(f"it cannot be built with {blocks} blocks"):
        inner = inner_model(merged(whole[0].auto_model if own else whole, is_the_callers=True))
        inner = inner if own else inner.base_model
        with torch.device("meta"):
            cut = type(inner)._from_config(with_blocks(inner.config, list(range(blocks))))
        cut.load_state_dict(inner.state_dict(), strict=False, assign=True)
        in_its_own_dtype(cut, checkpoint)
        if own:
            model = copy.deepcopy(own.model, {id(own.model[0].auto_model): cut})
            del model[1:]
            model.extend(copy.deepcopy(own.after))
            return model
        tokenizer = copy.deepcopy(checkpoint.tokenizers.for_text)
        # Any padding will do, since it is masked. In front, it would move a text's positions.
        tokenizer.pad_token = tokenizer.pad_token or next(iter(tokenizer.all_special_tokens), None)
        tokenizer.chat_template = None  # which the run did not apply
        tokenizer.save_pretrained(scratch)
        cut.save_pretrained(scratch)
        own_code = {"trust_remote_code": checkpoint.settings.runs_own_code}
        first = modules.Transformer(
            str(scratch),
            processor_kwargs={"padding_side": "right", "truncation_side": "right"},
            do_lower_case=checkpoint.tokenizers.lower_case,
            model_kwargs=own_code,
            config_kwargs=own_code,
        )
        pooling = modules.Pooling(first.get_embedding_dimension(), POOLINGS[rows])
        return SentenceTransformer(modules=[first, pooling], device="cpu")


def add_map(model: Any, mean: np.ndarray, projection: np.ndarray) -> None:
    """Make it give (x − mean) @ projection, where x is what it gives now."""
    width = next(
        x.get_embedding_dimension()
        for x in list(model)[::-1]
        if hasattr(x, "get_embedding_dimension")
    )
    weights = np.pad(projection, [(0, width - len(projection)), (0, 0)])  # for truncate_dim
    weight, bias = (
        torch.tensor(np.ascontiguousarray(x, np.float32)) for x in (weights.T, -mean @ projection)
    )
    model.append(
        modules.Dense(
            len(weights),
            len(weight),
            activation_function=torch.nn.Identity(),
            init_weight=weight,
            init_bias=bias,
        )
    )
    model.truncate_dim = None


def add_normalize(model: SentenceTransformer) -> None:
    model.append(modules.Normalize())


def saved_and_encoded(
    model: SentenceTransformer, folder: Path, texts: dict[str, list[str]], checkpoint: Checkpoint
) -> dict[str, np.ndarray]:
    """Return what the written folder makes of the texts, by the name of the method to call."""
    with quiet(), memory_errors(), torch.random.fork_rng(devices=[]):
        with refusing("sentence-transformers cannot save it"):
            model.save(str(folder), create_model_card=False)
        with refusing("sentence-transformers cannot run it"):
            again = SentenceTransformer(
                str(folder),
                device="cpu",
                model_kwargs={"dtype": torch.float32},
                local_files_only=True,
                trust_remote_code=checkpoint.settings.runs_own_code,
            )
            return {method: getattr(again, method)(each) for method, each in texts.items()}
