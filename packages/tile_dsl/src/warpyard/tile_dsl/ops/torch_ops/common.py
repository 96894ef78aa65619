"""When a call needs a registered operator, and what all of them do alike.

Saved programs name the operators and their arguments, so an operator may gain only arguments that have defaults.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from warpyard.core import ArgumentError, UnsupportedError

from ..arrays import view

_PLAIN = (Tensor, torch.nn.Parameter)
_C: Any = torch._C
_parameters: dict[Any, list[str]] = {}


def needs_operator(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """A call is torch's if its first array is, since that one decides the library of the result."""
    first = arguments[0] if arguments else options.get("x", options.get("q", options.get("a")))
    if not isinstance(first, Tensor):
        return False
    if torch.compiler.is_compiling():
        return True
    given = (*arguments, *options.values()) if options else arguments
    if forward_ad._current_level >= 0:
        if any(isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in given):
            raise UnsupportedError("the operators have no forward-mode derivative; use a backward pass")
    if type(first) not in _PLAIN or first.is_meta or _is_traced():
        return True
    if torch.is_grad_enabled():
        for each in given:
            if isinstance(each, Tensor) and each.requires_grad:
                return True
    return False


def _is_traced() -> bool:
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._is_tracing()
        or _C._are_functorch_transforms_active()
        or (_C._is_torch_function_mode_enabled() and torch._ops._len_torch_dispatch_stack_pre_dispatch())
    )


def operator(name: str, fake: Callable[..., Any], mutates: tuple[str, ...] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function as `warpyard::name`. `fake` makes empty results of the right shapes."""

    def register(function: Callable[..., Any]) -> Any:
        # Every operator checks the strides that it gets, and Inductor cannot always give exact ones.
        tags = [torch.Tag.needs_fixed_stride_order]
        made = torch.library.custom_op(f"warpyard::{name}", function, mutates_args=mutates, tags=tags)
        made.register_fake(fake)
        _parameters[made] = list(inspect.signature(function).parameters)
        return made

    return register


def differentiates(forward: Any, results: tuple[int, ...] = (), unused: tuple[str, ...] = ()) -> Callable[[Any], None]:
    """Registers `backward(wanted, *gradients, *results, *inputs)`, which gives gradients by the names of inputs.

    `wanted` has the names of the inputs that need one. `results` are the places of those that it needs. Inputs
    that are `unused` are not kept, and arrive as None.
    """
    names = _parameters[forward]

    def register(backward: Callable[..., dict[str, Tensor]]) -> None:
        def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            outputs = output if isinstance(output, tuple) else (output,)
            kept = [
                *(outputs[at] for at in results),
                *(None if name in unused else each for name, each in zip(names, inputs, strict=True)),
            ]
            kept, ctx.structure = tree_flatten(kept)
            ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in kept))
            ctx.others = [None if isinstance(each, Tensor) else each for each in kept]

        def run(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
            kept = [other if each is None else each for each, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
            kept = tree_unflatten(kept, ctx.structure)
            wanted = {
                name for name, needed in zip(names, ctx.needs_input_grad, strict=True) if any(tree_leaves(needed))
            }
            found = backward(wanted, *gradients, *kept)
            # A list of tensors needs a list of gradients, even if none is wanted.
            nothing = [[None] * len(each) if isinstance(each, list) else None for each in kept[len(results) :]]
            return tuple(found[name] if name in wanted else none for name, none in zip(names, nothing, strict=True))

        forward.register_autograd(run, setup_context=save)

    return register


def tensor(array: Any) -> Any:
    """An array of another library as a tensor on the same memory."""
    if array is None or isinstance(array, Tensor):
        return array
    view("an argument", array)
    return torch.from_dlpack(array)


def into(out: Any, result: Tensor) -> Tensor:
    """Operators make new tensors, so `out` is filled by a copy, which autograd and the compilers understand."""
    if out is None:
        return result
    filled = tensor(out)
    if filled.shape != result.shape or filled.dtype != result.dtype:
        wanted, given = (f"{each.dtype} of shape {tuple(each.shape)}" for each in (result, filled))
        raise ArgumentError(f"out must be {wanted}, not {given}")
    filled.copy_(result)
    return out


@operator("no_gradient", lambda grad, source, name: torch.empty_like(source))
def _no_gradient(grad: Tensor, source: Tensor, name: str) -> Tensor:
    raise UnsupportedError(f"{name} has no gradient; for training, use attention with keys that are not cached")


@operator("without_gradient", lambda result, source, name: torch.empty_like(result))
def _without_gradient(result: Tensor, source: Tensor, name: str) -> Tensor:
    return result.clone()


@differentiates(_without_gradient, unused=("result",))
def _(wanted: set[str], grad: Tensor, result: None, source: Tensor, name: str) -> dict[str, Tensor]:
    return {"result": grad, "source": _no_gradient(grad, source, name)}


def for_inference(name: str, forward: Any, *arguments: Any) -> Any:
    """Calls an operator that has no gradient. A backward pass through it raises when it runs, not when it is traced."""
    tracked = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
    found = forward(*(each.detach() if isinstance(each, Tensor) and each.requires_grad else each for each in arguments))
    results = list(found) if isinstance(found, tuple) else [found]
    for source in tracked if torch.is_grad_enabled() else ():
        results = [_without_gradient(each, source, name) for each in results]
    return tuple(results) if isinstance(found, tuple) else results[0]
