"""Which keys a query sees. Every attention kernel takes both its masks and the blocks that it skips from here."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import boolean, int32
from ...program import RegisterTensor
from ...surface import Class
from .form import Form


class Sight(Class):
    """A sequence has the keys from `first` up to `last`, and query i sees those from `low(i)` up to `high(i)`.

    The last query stands at the last key. With first = 1, last = 6, three causal queries and a window of 4:

        key       0 1 2 3 4 5 6
        query 0   . x x x . . .
        query 1   . x x x x . .
        query 2   . . x x x x .

    The numbers are scalars, or tiles that describe many sequences at once.
    """

    def __init__(self, form: Form, first: Any, last: Any, queries: Any, window: int32):
        self.form, self.first, self.last, self.queries, self.window = form, first, last, queries, window
        self.ahead, self.starts_late = last - queries + 1, form.windowed or bool(form.ranges and not form.page)

    def low(self, query: Any) -> Any:
        return self.maximum(self.ahead + query - self.window, self.first) if self.form.windowed else self.first

    def high(self, query: Any) -> Any:
        return self.ahead + query if self.form.causal else self.last

    def keys_of(self, query: Any, count: Any) -> tuple[Any, Any]:
        """The keys that any of `count` queries sees: the first, and one past the last."""
        begin = self.minimum(self.low(query), self.last)
        return begin, self.maximum(self.minimum(self.high(query + count - 1), self.last), begin)

    def queries_of(self, key: int32, count: int) -> tuple[int32, int32]:
        """The queries that see any of `count` keys: the first, and one past the last."""
        begin = max(max(key, self.first) + 1 - self.ahead, 0) if self.form.causal else 0
        end = min(key + count + self.window - self.ahead, self.queries) if self.form.windowed else self.queries
        return begin, max(end, begin) if key < self.last and key + count > self.first else begin

    def hides_any(self, query: int32, queries: int, key: int32, keys: int) -> Any:
        """Whether a block needs its mask."""
        return key < self.low(query + queries - 1) or key + keys > self.high(query)

    def mask(self, shape: Any, query: int32, key: int32, fold: int = 1, transposed: bool = False) -> RegisterTensor:
        """True where a row's query sees a column's key, or the other way round. `fold` rows share each query."""
        return self.register_tensor(
            dtype=boolean,
            shape=shape,
            init=lambda i, j: self.sees(query + j, key, i) if transposed else self.sees(query + i // fold, key, j),
        )

    def sees(self, query: Any, key: int32, column: Any) -> Any:
        # Tensor cores spread bits 1 and 2 of a column over threads. The rest is then a constant, and needs no register.
        fixed, origin = column & ~6, key + (column & 6)
        below = fixed < self.high(query) - origin
        return below & (fixed >= self.low(query) - origin) if self.starts_late else below
