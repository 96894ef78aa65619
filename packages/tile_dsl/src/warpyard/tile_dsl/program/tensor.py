"""The tensors of a kernel. Their operators add instructions to the program being built."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ..dtypes import DataType, int64
from ..layout import global_slice
from .effects import Space
from .errors import ScriptError, Where
from .registry import lookup
from .scalar import Scalar, Var, is_value, variables, wrap


class Dim3(NamedTuple):
    x: Any
    y: Any
    z: Any

    def to_tuple(self) -> tuple[Any, Any, Any]:
        return self.x, self.y, self.z


class Tensor:
    __array_ufunc__ = None
    kind = "tensor"
    space: ClassVar[Space]

    def __init__(self, dtype: DataType, shape: Sequence[Any], name: str = "") -> None:
        self.dtype = dtype
        self.shape: tuple[Any, ...] = tuple(shape)
        self.name = name
        """The first name that the user gave it."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    ndim = rank

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.kind} {self.name + ': ' if self.name else ''}{self.dtype}[{', '.join(map(str, self.shape))}]"

    def __bool__(self) -> bool:
        raise ScriptError(f"{self!r} has no truth value; use self.where, or .item() for one element")

    def __iter__(self) -> Iterator[Any]:
        if not self.rank or not isinstance(self.shape[0], int) or self.shape[0] > 64:
            raise ScriptError(f"a loop over {self!r} would be unrolled; loop over a range, and index it")
        return (self[at] for at in range(self.shape[0]))

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def transpose(self) -> Any:
        if self.rank != 2:
            raise ScriptError(f"transpose needs two axes, but this is {self!r}; use permute")
        return self.permute([1, 0])

    T = property(transpose)

    def permute(self, dims: Sequence[int]) -> Any:
        return lookup("permute")(self, dims)

    def item(self) -> Scalar:
        return lookup("_item")(self)


def _operator(op: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not (isinstance(other, Tensor) or is_value(other)):
            return NotImplemented
        return lookup("_binary")(op, *((other, self) if reflected else (self, other)))

    return method


class RegisterTensor(Tensor):
    """A tile: spread over the registers of a thread group, as `layout` says once it is known."""

    kind, space = "tile", "registers"

    def __init__(self, dtype: DataType, shape: Sequence[int], layout: Any = None) -> None:
        super().__init__(dtype, shape)
        self.layout = layout
        self.pinned_at: Where | None = None
        self.storage = self
        """The tile whose registers this one shares, by way of `view`."""
        self.scope: Any = None
        self.users: list[Any] = []
        """The instructions that use it, once layout inference has begun."""
        self.wrapped_at: Where | None = None
        """Where it was summed in a narrow integer type, which NumPy would have widened."""
        self.former: DataType | None = None
        """The type that it has in Tilus, where a number beside a tile takes the tile's. See `converted`."""
        self.threads = 0
        """A layout must repeat after this many threads for every group that uses the tile to see all of it."""

    @property
    def owner(self) -> RegisterTensor:
        """The tile whose registers these are, however many views lie between."""
        return self if self.storage is self else self.storage.owner

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> RegisterTensor:
        return lookup("_unary")("neg", self)

    def copy(self) -> RegisterTensor:
        """A new tile with the same elements."""
        return lookup("broadcast_to")(self, self.shape)

    __pos__ = copy

    def __abs__(self) -> RegisterTensor:
        return lookup("abs")(self)

    def __invert__(self) -> RegisterTensor:
        return lookup("_unary")("not" if self.dtype.kind == "bool" else "invert", self)

    def __getitem__(self, key: Any) -> RegisterTensor:
        return lookup("_extract")(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        lookup("_insert")(self, key, value)

    def to(self, dtype: DataType) -> RegisterTensor:
        return lookup("cast")(self, dtype)

    cast_to = to

    @property
    def local_size(self) -> int:
        if self.layout is None:
            raise ScriptError(f"the layout of {self!r} is not known yet; annotate it first")
        return self.layout.local_size

    def squeeze(self, dim: int | Sequence[int] | None = None) -> RegisterTensor:
        return lookup("squeeze")(self, dim=dim)

    def unsqueeze(self, dim: int | Sequence[int]) -> RegisterTensor:
        return lookup("unsqueeze")(self, dim=dim)

    def reshape(self, shape: Sequence[int]) -> RegisterTensor:
        return lookup("reshape")(self, shape)

    def tolist(self) -> Any:
        return lookup("_tolist")(self)


class MemoryTensor(Tensor):
    """Memory, or a view of it. Axis k runs along axis `dims[k]` of `root`, and element 0 is the root's `offsets`."""

    def __init__(self, dtype: DataType, shape: Sequence[Any]) -> None:
        super().__init__(dtype, shape)
        self.root: Any = self
        self.dims: tuple[int, ...] = tuple(range(len(shape)))
        self.offsets: tuple[Scalar, ...] = (wrap(0),) * len(shape)
        self.assigned: list[MemoryTensor] = []
        """For a root: the single elements that were assigned so far."""
        self.age = 0
        """How many of those came before this view was made."""

    def root_indices(self, indices: Sequence[Any]) -> list[Any]:
        placed: list[Any] = list(self.offsets)
        for axis, position in zip(self.dims, indices, strict=True):
            placed[axis] = placed[axis] + position
        return placed

    def view(self, offsets: Sequence[Any], dims: Sequence[int], shape: Sequence[Any]) -> Any:
        """The view of `shape` that starts at `offsets` and whose axes run along `dims`."""
        view = object.__new__(type(self))
        MemoryTensor.__init__(view, self.dtype, shape)
        view.root, view.dims = self.root, tuple(self.dims[axis] for axis in dims)
        view.offsets, view.age = tuple(self.root_indices(offsets)), len(self.root.assigned)
        return view

    def window(self, offsets: Sequence[Any], dims: Sequence[int], shape: Sequence[Any]) -> Any:
        """A `view` that stays where it is when the variables in `offsets` change."""
        view = self.view(offsets, dims, shape)
        view.offsets = tuple(lookup("_snapshot")(view.offsets))
        return view

    def __getitem__(self, key: Any) -> Any:
        return lookup("_subview")(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        lookup("_store_item")(self, key, value)

    def item_ptr(self) -> Scalar:
        return lookup("_item_ptr")(self)

    __invert__ = item_ptr


class SharedTensor(MemoryTensor):
    """Fields other than `dims` and `offsets` are read from `root`."""

    kind, space = "shared tensor", "shared"

    def __init__(self, dtype: DataType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        self.root_layout: Any = None
        self.pinned_at: Where | None = None
        self.start: int | Scalar = 0
        """Bytes from the beginning of the block's shared memory; or, as a scalar, an address."""
        self.parent: SharedTensor | None = None
        """The view whose memory this reuses, if it has none of its own."""
        self.freed_at: Where | None = None
        self.freed_in: Any = None
        """The scope that freed it. Code beyond that scope, such as the other branch, can still use it."""

    @property
    def owner(self) -> SharedTensor:
        """The tensor that was allocated, however many views and reshapings lie between."""
        return self.root if self.root.parent is None else self.root.parent.owner

    @property
    def nbytes(self) -> int:
        return (self.size * self.dtype.nbits + 7) // 8

    @property
    def layout(self) -> Any:
        """For a view: the root's layout, less the axes that were indexed."""
        whole = self.root.root_layout
        if whole is None or self.root is self:
            return whole
        kept = sorted(self.dims)
        return whole.slice(kept).permute([kept.index(axis) for axis in self.dims])


class GlobalTensor(MemoryTensor):
    kind, space = "global tensor", "global"

    def __init__(self, dtype: DataType, pointer: Scalar, layout: Any) -> None:
        super().__init__(dtype, layout.shape)
        self.root_pointer, self.root_layout = pointer, layout
        self.made_at: Where | None = None

    @property
    def pointer(self) -> Scalar:
        """The address of the root."""
        return self.root.root_pointer

    @cached_property
    def variables(self) -> list[Var]:
        """For a root: those that its address, its shape and its layout depend on."""
        layout = self.root_layout
        places = [Var("", int64) for _ in self.shape]
        parts = [self.pointer, *self.shape, *(layout.strides or [layout(*places)])]
        found = dict.fromkeys(var for part in parts for var in variables(wrap(part)))
        return [var for var in found if var not in set(places)]

    @property
    def strides(self) -> tuple[Any, ...] | None:
        """In elements; `None` if the layout is not a strided one."""
        strides = self.root.root_layout.strides
        return None if strides is None else tuple(strides[axis] for axis in self.dims)

    @property
    def layout(self) -> Any:
        whole = self.root.root_layout
        return whole if self.root is self else global_slice(whole, self.offsets, self.dims, self.shape)
