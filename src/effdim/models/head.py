"""A causal language model's predictions, taken a few tokens at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from effdim.errors import EffdimError
from effdim.models.device import precision_set
from effdim.models.network import Network
from effdim.models.trace import first_token_only, hooked, run
from effdim.models.wrappers import inner_model

CHUNK_LOGITS = 2**24  # 64 MB at a time, whatever the vocabulary
_EXTREME_LOGIT = 1e4  # beyond any cap, and within float16


class Head:
    """Use it within `running`. `purpose` is the setting that needs it, which its errors name."""

    def __init__(self, network: Network, purpose: str = "metrics.loss") -> None:
        self.network = network
        self._module = inner_model(network.model).get_output_embeddings()
        with precision_set(tf32=False):  # its noise would fail the checks
            logits = getattr(run(network.model, network.probe), "logits", None)
            if self._module is None or logits is None:
                raise EffdimError(
                    f"{purpose} needs a language-model head, and {network.name} has none. "
                    "Load it with AutoModelForCausalLM."
                )
            self.vocabulary_size = logits.shape[-1]
            self._has_last_word = self._passes_logits_on()
            self._check(logits[0, :-1].float().log_softmax(-1), purpose)

    def input_of(self, ids: Tensor) -> Tensor:
        """Runs the whole model on a batch, but lets only one token through its head."""
        seen = []

        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            seen.append(args[0])
            return first_token_only(args, kwargs)

        with hooked([self._module], before):
            run(self.network.model, ids)
        if not seen:
            raise EffdimError(
                f"{self.network.name} makes its logits without calling its head, so they cannot "
                "be taken in chunks. Use ablation=none and metrics.loss=false."
            )
        return seen[0]

    def log_probs(self, head_input: Tensor) -> Iterator[Tensor]:
        """After each token but a window's last, window after window: (tokens, vocabulary)."""
        rows = head_input[:, :-1].flatten(0, 1)
        size = max(1, CHUNK_LOGITS // self.vocabulary_size)
        for start in range(0, len(rows), size):
            yield _normalised(self._logits(rows[None, start : start + size])[0].float())

    def losses(self, head_input: Tensor, ids: Tensor) -> Tensor:
        """In nats, of each token but a window's first: (batch, tokens - 1), on the CPU."""
        targets = ids[:, 1:].reshape(-1, 1)
        losses = torch.empty(targets.shape, dtype=torch.float32, device="cpu")
        start = 0
        for chunk in self.log_probs(head_input):
            end = start + len(chunk)
            losses[start:end] = -chunk.gather(1, targets[start:end].to(chunk.device)).cpu()
            start = end
            del chunk  # or it would live beside the next
        self.check_numbers(losses)
        return losses.view(len(ids), ids.shape[1] - 1)

    def check_numbers(self, losses: Tensor) -> None:
        """Logits can overflow where no state does."""
        if losses.isnan().any():
            raise EffdimError(
                f"The logits of {self.network.name} hold NaN or infinity. If it runs in float16, "
                "use model.dtype=bfloat16 or float32."
            )

    def _logits(self, chunk: Tensor) -> Tensor:
        if self._has_last_word:
            return self._module(chunk)
        # Slipped into a one-token pass, so that the model still caps or scales its logits.
        with hooked([self._module], lambda args, kwargs: ((chunk, *args[1:]), kwargs)):
            return run(self.network.model, self.network.probe[:, :1]).logits

    def _passes_logits_on(self) -> bool:
        """Whether the head takes only states, and the model leaves even extreme logits alone."""
        arguments = []
        planted = []

        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            arguments.append(len(args) + len(kwargs))

        def after(logits: Tensor) -> Tensor:
            ramp = torch.linspace(-_EXTREME_LOGIT, _EXTREME_LOGIT, logits.numel())
            planted.append(ramp.view(logits.shape).to(logits))
            return planted[-1].clone()

        with hooked([self._module], before, after):
            logits = run(self.network.model, self.network.probe[:, :1]).logits
        return arguments == [1] and torch.equal(logits.cpu().float(), planted[0].cpu().float())

    def _check(self, expected: Tensor, purpose: str) -> None:
        name = self.network.name
        probe = self.network.probe
        head_input = self.input_of(probe)
        if not agree(torch.cat(list(self.log_probs(head_input))), expected, head_input.dtype):
            raise EffdimError(f"Cannot take the logits of {name} in chunks. Run without {purpose}.")
        half = probe.shape[1] // 2
        if not agree(self.input_of(probe[:, :half]), head_input[:, :half], head_input.dtype):
            raise EffdimError(
                f"{purpose} needs a causal language model, but the tokens of {name} see later "
                f"ones. Run without {purpose}."
            )


def _normalised(logits: Tensor) -> Tensor:
    """On a CPU in place, since fresh memory costs more there than the arithmetic."""
    return torch.log_softmax(logits, -1, out=logits if logits.is_cpu else None)


def agree(first: Tensor, second: Tensor, dtype: torch.dtype) -> bool:
    """Whether they are equal, up to the round-off of a model that computes in `dtype`."""
    if first.shape != second.shape:
        return False
    first = first.cpu().float().nan_to_num(0, 0, 0)
    second = second.cpu().float().nan_to_num(0, 0, 0)
    tolerance = max(1e-4, 8 * torch.finfo(dtype).eps)
    return bool((first - second).norm() <= tolerance * second.norm())
