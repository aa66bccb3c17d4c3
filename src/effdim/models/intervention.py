"""Changing one layer's states in a causal language model, and scoring what it then predicts."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from effdim.errors import EffdimError
from effdim.models.device import precision_set
from effdim.models.head import Head
from effdim.models.network import Network
from effdim.models.trace import forward_replaced, hooked, state_in, state_out

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Intact:
    """One window's pass through the unchanged model."""

    ids: Tensor
    block_outputs: list[Any]
    head_input: Tensor
    log_probs: list[Tensor] | None  # by chunk, if there was room to keep them


class Predictor:
    """Use it within `running`."""

    def __init__(self, network: Network, purpose: str = "ablation=project") -> None:
        self.network = network
        self.head = Head(network, purpose)
        self.vocabulary_size = self.head.vocabulary_size
        with precision_set(tf32=False):  # its noise would fail the check
            self.replays = self._can_replay(self.intact(network.probe, keep_log_probs=False))

    def intact(self, ids: Tensor, keep_log_probs: bool) -> Intact:
        outputs: list[Any] = []
        with ExitStack() as hooks:
            for block in set(self.network.anatomy.blocks):
                hooks.enter_context(hooked(block, after=lambda out: outputs.append(_cloned(out))))
            head_input = self.head.input_of(ids)
        log_probs = list(self.head.log_probs(head_input)) if keep_log_probs else None
        return Intact(ids, outputs, head_input, log_probs)

    def damage(self, intact: Intact, layer: int, change: Change) -> tuple[float, float]:
        """The mean KL divergence from the intact model, and the rise in next-token loss."""
        changed = self.head.log_probs(self._changed_head_input(intact, layer, change))
        unchanged = intact.log_probs or self.head.log_probs(intact.head_input)
        targets = intact.ids[0, 1:, None]
        kl = rise = 0.0
        for before, after in zip(unchanged, changed, strict=True):
            actual, targets = targets[: len(before)], targets[len(before) :]
            # Where a model rules a token out, both are minus infinity.
            drop = torch.sub(before, after, out=after).nan_to_num_(0.0)
            rise += float(drop.gather(1, actual.to(drop.device)).cpu().double().sum())
            kl += float(drop.mul_(before.exp()).sum(-1).cpu().double().sum())
        predictions = intact.ids.shape[1] - 1
        return kl / predictions, rise / predictions

    def _changed_head_input(self, intact: Intact, layer: int, change: Change) -> Tensor:
        blocks = self.network.anatomy.blocks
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

        with ExitStack() as hooks:
            for block in set(blocks):
                hooks.enter_context(hooked(block, before, after))
            if self.replays:
                # The blocks up to the change would only repeat the intact pass.
                for block, output in zip(blocks[:layer], intact.block_outputs, strict=False):
                    hooks.enter_context(_replaying(block, output))
            head_input = self.head.input_of(intact.ids)
        if not head_input.isfinite().all():
            raise EffdimError(
                f"Projecting layer {layer} makes {self.network.name} overflow in "
                f"{head_input.dtype}. Use model.dtype=float32."
            )
        return head_input

    def _can_replay(self, intact: Intact) -> bool:
        """False where blocks are shared, or hand each other more than their outputs."""
        blocks = self.network.anatomy.blocks
        if len(set(blocks)) < len(blocks):
            return False
        try:
            with ExitStack() as stack:
                for block, output in zip(blocks[:-1], intact.block_outputs, strict=False):
                    stack.enter_context(_replaying(block, output))
                    if not torch.equal(self.head.input_of(intact.ids), intact.head_input):
                        return False
        except (KeyError, IndexError, TypeError, AttributeError):
            return False
        return True


def _with_state(output: Any, state: Tensor) -> Any:
    return type(output)([state, *output[1:]]) if isinstance(output, tuple | list) else state


def _cloned(output: Any) -> Any:
    return _with_state(output, state_out(output).clone())


def _replaying(block: nn.Module, output: Any) -> AbstractContextManager[None]:
    return forward_replaced(block, lambda *args, **kwargs: _cloned(output))
