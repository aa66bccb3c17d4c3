"""Changing a layer of a causal language model, or skipping blocks, and scoring its predictions."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from effdim.errors import EffdimError
from effdim.models.device import precision_set
from effdim.models.head import Head
from effdim.models.network import Network
from effdim.models.trace import hooked, state_in, state_out

KEPT_LOGITS = 2**28  # 1 GB. Beyond that, the intact predictions are recomputed for each trial.
Change = Callable[[Tensor], Tensor]
# How a block fails when it lacks what an earlier one should have left for it.
_MISSING_INPUT = (KeyError, IndexError, TypeError, AttributeError)


@dataclass(frozen=True)
class Intact:
    """One window's pass through the unchanged model."""

    ids: Tensor
    block_outputs: list[Any]
    head_input: Tensor
    log_probs: list[Tensor] | None  # by chunk, if there was room to keep them


@dataclass(frozen=True)
class Damage:
    """What a change does to the predictions in one window, in nats."""

    kl: float  # from the intact model
    loss_rise: float
    losses: Tensor  # the changed model's, for each token but the first


class Predictor:
    """Use it within `running`."""

    def __init__(self, network: Network, purpose: str = "ablation=project") -> None:
        self.network = network
        self.blocks = network.anatomy.blocks
        self.head = Head(network, purpose)
        with precision_set(tf32=False):  # its noise would fail the check
            self.replays = self._can_replay(self.intact(network.probe, keep_log_probs=False))

    def can_keep_log_probs(self, tokens: int) -> bool:
        return tokens * self.head.vocabulary_size <= KEPT_LOGITS

    def intact(self, ids: Tensor, keep_log_probs: bool) -> Intact:
        with _recording(self.blocks) as outputs:
            head_input = self.head.input_of(ids)
        log_probs = list(self.head.log_probs(head_input)) if keep_log_probs else None
        return Intact(ids, outputs, head_input, log_probs)

    def compare(self, intact: Intact, head_input: Tensor) -> Damage:
        changed = self.head.log_probs(head_input)
        unchanged = intact.log_probs or self.head.log_probs(intact.head_input)
        targets = intact.ids[0, 1:, None]
        kl = 0.0
        rise = 0.0
        losses = []
        for before, after in zip(unchanged, changed, strict=True):
            actual = targets[: len(before)].to(after.device)
            targets = targets[len(before) :]
            losses.append(-after.gather(1, actual)[:, 0].cpu())
            self.head.check_numbers(losses[-1])
            # Where a model rules a token out, both are minus infinity.
            drop = torch.sub(before, after, out=after).nan_to_num_(0.0)
            rise += float(drop.gather(1, actual).cpu().double().sum())
            kl += float(drop.mul_(before.exp()).sum(-1).cpu().double().sum())
        predictions = intact.ids.shape[1] - 1
        return Damage(kl / predictions, rise / predictions, torch.cat(losses))

    def damage(self, intact: Intact, layer: int, change: Change) -> Damage:
        finished = 0

        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if layer != 0 or finished != 0:
                return None
            state = change(state_in(args, kwargs))
            return (
                ((state, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": state})
            )

        def after(output: Any) -> Any:
            nonlocal finished
            finished += 1
            return _with_state(output, change(state_out(output))) if finished == layer else None

        # The blocks up to the change would only repeat the intact pass.
        known = intact.block_outputs[:layer] if self.replays else []
        with hooked(self.blocks, before, after), _replaying(self.blocks, known):
            head_input = self.head.input_of(intact.ids)
        _check_finite(head_input, f"Projecting layer {layer}", self.network)
        return self.compare(intact, head_input)

    def _can_replay(self, intact: Intact) -> bool:
        """False where blocks are shared, or hand each other more than their outputs."""
        return len(set(self.blocks)) == len(self.blocks) and all(
            self._is_harmless(_replaying(self.blocks, intact.block_outputs[:count]), intact)
            for count in range(1, len(self.blocks))
        )

    def _is_harmless(self, change: AbstractContextManager[Any], intact: Intact) -> bool:
        with suppress(*_MISSING_INPUT), change:
            return torch.equal(self.head.input_of(intact.ids), intact.head_input)
        return False


class Skipper(Predictor):
    """A skipped block hands on its input. Blocks count from 1. Use it within `running`."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, "ablation=skip")
        # All else that a block returns, such as its attention weights, must go unread.
        states_alone = hooked(self.blocks, after=lambda out: _only_state(out, state_out(out)))
        with precision_set(tf32=False):
            intact = self.intact(network.probe, keep_log_probs=False)
            can_skip = self.replays and self._is_harmless(states_alone, intact)
        if not can_skip:
            raise EffdimError(
                f"The blocks of {network.name} share weights, or hand each other more than one "
                "state a token, so none can be removed exactly. Use ablation=project."
            )

    def intact_with_cosines(self, ids: Tensor, keep_log_probs: bool) -> tuple[Intact, Tensor]:
        """With each block's mean of 1 − cos(input, output)."""
        states = []

        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            states.append(state_in(args, kwargs).clone())

        with hooked(self.blocks[:1], before):
            intact = self.intact(ids, keep_log_probs)
        _check_finite(intact.head_input, "The text", self.network)
        states += map(state_out, intact.block_outputs)
        pairs = pairwise(state.cpu().double() for state in states)
        cosines = [torch.cosine_similarity(*pair, dim=-1).mean() for pair in pairs]
        return intact, 1 - torch.stack(cosines)

    def damages(self, intact: Intact, gone: list[int], candidates: list[int]) -> Iterator[Damage]:
        """Of skipping each candidate, together with the blocks that are gone."""
        outputs = intact.block_outputs
        known = min(gone, default=len(outputs) + 1) - 1  # blocks whose outputs still hold
        if gone and len(candidates) > 1:
            # One pass without them, from which each candidate's can then start.
            with _recording(self.blocks) as outputs:
                self._without(gone, intact, intact.block_outputs[:known])
            known = len(outputs)
        for block in candidates:
            head_input = self._without([*gone, block], intact, outputs[: min(known, block - 1)])
            yield self.compare(intact, head_input)

    def _without(self, skipped: Collection[int], intact: Intact, known: list[Any]) -> Tensor:
        """The head's input. `known` are the first blocks' outputs, so those need not run."""
        with _replaying(self.blocks, known) as patches:
            for at in (block - 1 for block in skipped if block > len(known)):
                patches.enter_context(_handing_on(self.blocks[at], intact.block_outputs[at]))
            head_input = self.head.input_of(intact.ids)
        _check_finite(head_input, f"Skipping block {max(skipped)}", self.network)
        return head_input


@contextmanager
def _recording(blocks: list[nn.Module]) -> Iterator[list[Any]]:
    """Yield a list that the blocks' outputs join."""
    outputs: list[Any] = []
    with hooked(blocks, after=lambda output: outputs.append(_cloned(output))):
        yield outputs


def _check_finite(head_input: Tensor, cause: str, network: Network) -> None:
    if not head_input.isfinite().all():
        raise EffdimError(
            f"{cause} makes {network.name} overflow in {head_input.dtype}. Use model.dtype=float32."
        )


def _only_state(output: Any, state: Tensor) -> Any:
    """The state, in the form of a block's output."""
    if isinstance(output, tuple | list):
        return type(output)([state, *[None] * (len(output) - 1)])
    return state


def _with_state(output: Any, state: Tensor) -> Any:
    return type(output)([state, *output[1:]]) if isinstance(output, tuple | list) else state


def _cloned(output: Any) -> Any:
    return _with_state(output, state_out(output).clone())


@contextmanager
def _replaying(blocks: list[nn.Module], outputs: list[Any]) -> Iterator[ExitStack]:
    """The first blocks give these outputs without running."""
    with ExitStack() as patches:
        for block, output in zip(blocks, outputs, strict=False):
            patches.enter_context(
                patch.object(block, "forward", lambda *_, known=output, **__: _cloned(known))
            )
        yield patches


def _handing_on(block: nn.Module, output: Any) -> AbstractContextManager[Any]:
    return patch.object(
        block, "forward", lambda *args, **kwargs: _only_state(output, state_in(args, kwargs))
    )
