"""Controls that change a window's text tokens. Its special tokens stay in place."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from effdim.corpus.window import Window


@dataclass(frozen=True)
class Draw:
    """What a control may use besides the tokens."""

    rng: np.random.Generator
    ordinary: np.ndarray
    block_size: int | None


def shuffled(body: np.ndarray, draw: Draw) -> np.ndarray:
    return draw.rng.permutation(body)


def block(body: np.ndarray, draw: Draw) -> np.ndarray:
    assert draw.block_size is not None
    blocks = np.split(body, range(draw.block_size, len(body), draw.block_size))
    return np.concatenate([blocks[index] for index in draw.rng.permutation(len(blocks))])


def reverse(body: np.ndarray, draw: Draw) -> np.ndarray:
    return body[::-1]


def random_tokens(body: np.ndarray, draw: Draw) -> np.ndarray:
    return draw.rng.choice(draw.ordinary, len(body))


TOKEN_CONTROLS: dict[str, Callable[[np.ndarray, Draw], np.ndarray]] = {
    "shuffled": shuffled,
    "block": block,
    "reversed": reverse,
    "random_tokens": random_tokens,
}


def control_window(
    window: Window,
    kind: str,
    seed: int,
    ordinary: np.ndarray,
    block_size: int | None = None,
    positions: list[int] | None = None,
) -> Window:
    # Seeded by the window itself, so that neither its place nor the other windows matter.
    digest = hashlib.sha256(window.body.astype("<i8").tobytes()).digest()
    rng = np.random.default_rng([seed, int.from_bytes(digest)])
    ids = window.ids.copy()
    # Tokens that count stay among themselves, so that both conditions count the same ones.
    # Those after `positions` do too, or a causal model would see them early.
    is_after = np.arange(len(window)) >= (positions[1] if positions else len(window))
    for among in (window.counted, ~window.counted & ~is_after, is_after):
        group = among & ~window.special
        if group.any():
            ids[group] = TOKEN_CONTROLS[kind](ids[group], Draw(rng, ordinary, block_size))
    return replace(window, ids=ids)
