"""Watching one short forward pass: which modules ran, in what order, on what."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

Forward: TypeAlias = Callable[[Tensor], Any]  # takes token ids


@dataclass(eq=False)
class Call:
    module: nn.Module
    start: int
    input: Tensor | None
    end: int = -1
    output: Tensor | None = None

    def contains(self, other: "Call") -> bool:
        return self.start < other.start and other.end < self.end


def run(model: nn.Module, ids: Tensor, **more: Any) -> Any:
    """A plain forward pass on unpadded ids, with no KV cache and nothing extra returned."""
    accepted = inspect.signature(model.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    options = {
        "attention_mask": torch.ones_like(ids),
        "use_cache": False,
        "output_hidden_states": False,
        "output_attentions": False,
        "return_dict": True,
    }
    options = {key: value for key, value in options.items() if takes_any or key in accepted}
    # In mixed-precision training, accelerate puts an autocast around the model's own forward.
    return vars(model).get("_original_forward", model)(input_ids=ids, **options, **more)


def first_token_only(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A hook for a language-model head whose output is not needed."""
    return (args[0][:, :1], *args[1:]), kwargs


def state_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("hidden_states")


def state_out(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output


@contextmanager
def hooked(modules: Iterable[nn.Module], before: Any = None, after: Any = None) -> Iterator[None]:
    """`before(args, kwargs)` and `after(output)` may return replacements, as torch's hooks do."""
    with ExitStack() as handles:
        for module in set(modules):  # a shared block is listed each time that it runs
            if before:
                handles.enter_context(
                    module.register_forward_pre_hook(lambda _, *x: before(*x), with_kwargs=True)
                )
            if after:
                handles.enter_context(module.register_forward_hook(lambda _, __, out: after(out)))
        yield


def trace(model: nn.Module, forward: Forward, ids: Tensor) -> list[Call]:
    """Every module call, in the order in which they started."""
    calls: list[Call] = []
    running: list[Call] = []
    clock = count()

    def watch(module: nn.Module) -> Any:
        def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            calls.append(Call(module, next(clock), _copied(state_in(args, kwargs))))
            running.append(calls[-1])

        def after(output: Any) -> None:
            call = running.pop()
            call.end = next(clock)
            call.output = _copied(state_out(output))

        return hooked([module], before, after)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(watch(module))
        forward(ids)
    return calls


def _copied(value: Any) -> Tensor | None:
    # A copy, since some models go on to change their outputs in place.
    is_state = isinstance(value, Tensor) and value.is_floating_point()
    return value.to("cpu", copy=True) if is_state else None
