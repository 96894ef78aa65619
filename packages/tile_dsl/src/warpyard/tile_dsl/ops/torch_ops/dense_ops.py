"""`matmul`, `softmax` and the norms."""

from typing import Any

from torch import Tensor

from ..calls import run
from ..dense import matmul as product
from ..rows import gradients, rows
from .common import differentiates, into, operator, tensor


def _like_first(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@operator("matmul", lambda a, b, _: a.new_empty((*a.shape[:-1], b.shape[-1])))
def _matmul(a: Tensor, b: Tensor, dependent: bool) -> Tensor:
    return product.matmul(a, b, dependent=dependent)


@differentiates(_matmul)
def _(wanted: set[str], grad: Tensor, a: Tensor, b: Tensor, dependent: bool) -> dict[str, Tensor]:
    found, grad = {}, grad if grad.stride(-1) else grad.contiguous()
    if "a" in wanted:
        found["a"] = _matmul(grad, b.T, dependent)
    if "b" in wanted:
        found["b"] = _matmul(as_matrix(a).T, as_matrix(grad), dependent)
    return found


def as_matrix(array: Tensor) -> Tensor:
    return array.unsqueeze(0).flatten(0, -2)


def matmul(a: Tensor, b: Any, *, out: Any = None, dependent: bool = True) -> Tensor:
    return into(out, _matmul(a, tensor(b), dependent))


@operator("rows_backward", lambda grad, x, *_: (x.new_empty(x.shape), x.new_empty((2, x.shape[-1]))))
def _rows_backward(
    grad: Tensor,
    x: Tensor,
    name: str,
    weight: Tensor | None,
    eps: float,
    weight_offset: float,
    total_grad: Tensor | None,
    of_vectors: bool,
    dependent: bool,
) -> tuple[Tensor, Tensor]:
    result, parts = run(gradients.prepare, grad, x, name, weight, eps, weight_offset, total_grad, of_vectors, dependent)
    return result, parts.sum(0).to(x.dtype)


@operator("softmax", _like_first)
def _softmax(x: Tensor, dependent: bool) -> Tensor:
    return rows.softmax(x, dependent=dependent)


@differentiates(_softmax, results=(0,), unused=("x",))
def _(wanted: set[str], grad: Tensor, y: Tensor, x: None, dependent: bool) -> dict[str, Tensor]:
    return {"x": _rows_backward(grad, y, "softmax", None, 0.0, 0.0, None, False, dependent)[0]}


def softmax(x: Tensor, *, out: Any = None, dependent: bool = True) -> Tensor:
    return into(out, _softmax(x, dependent))


@operator("rms_norm", _like_first)
def _rms_norm(x: Tensor, weight: Tensor | None, eps: float, weight_offset: float, dependent: bool) -> Tensor:
    return rows.rms_norm(x, weight, eps, weight_offset=weight_offset, dependent=dependent)


@differentiates(_rms_norm)
def _(
    wanted: set[str], grad: Tensor, x: Tensor, weight: Any, eps: float, offset: float, dependent: bool
) -> dict[str, Tensor]:
    result, vectors = _rows_backward(grad, x, "rms_norm", weight, eps, offset, None, "weight" in wanted, dependent)
    return {"x": result, "weight": vectors[0]}


@operator("residual_rms_norm", lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)))
def _residual_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None, eps: float, weight_offset: float, dependent: bool
) -> tuple[Tensor, Tensor]:
    return rows.rms_norm(x, weight, eps, residual=residual, weight_offset=weight_offset, dependent=dependent)


@differentiates(_residual_rms_norm, results=(1,), unused=("x", "residual"))
def _(wanted: set[str], grad: Tensor, total_grad: Tensor, total: Tensor, *inputs: Any) -> dict[str, Tensor]:
    *options, dependent = inputs[2:]
    result, vectors = _rows_backward(grad, total, "rms_norm", *options, total_grad, "weight" in wanted, dependent)
    return {"x": result, "residual": result, "weight": vectors[0]}


def rms_norm(
    x: Tensor,
    weight: Any = None,
    eps: float = 1e-6,
    *,
    residual: Any = None,
    weight_offset: float = 0.0,
    out: Any = None,
    dependent: bool = True,
) -> Any:
    if residual is None:
        return into(out, _rms_norm(x.clone() if out is x else x, tensor(weight), eps, weight_offset, dependent))
    normed, total = _residual_rms_norm(x, tensor(residual), tensor(weight), eps, weight_offset, dependent)
    return into(out, normed), total


@operator("layer_norm", _like_first)
def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, dependent: bool) -> Tensor:
    return rows.layer_norm(x, weight, bias, eps, dependent=dependent)


@differentiates(_layer_norm)
def _(
    wanted: set[str], grad: Tensor, x: Tensor, weight: Any, bias: Any, eps: float, dependent: bool
) -> dict[str, Tensor]:
    result, vectors = _rows_backward(grad, x, "layer_norm", weight, eps, 0.0, None, wanted != {"x"}, dependent)
    return {"x": result, "weight": vectors[0], "bias": vectors[1]}


def layer_norm(
    x: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None, dependent: bool = True
) -> Tensor:
    return into(out, _layer_norm(x.clone() if out is x else x, tensor(weight), tensor(bias), eps, dependent))
