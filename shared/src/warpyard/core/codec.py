"""Dataclasses to JSON and back, checked against their annotations, which also give the published schema."""

from __future__ import annotations

import hashlib
import types
import typing
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal

from . import expr
from .errors import ArtifactError
from .expr import Expr
from .operators import BINARY, UNARY
from .space import Config, Space
from .targets import Target


@dataclass(frozen=True)
class Member:
    """Marks a field that is stored as a file of the archive, named by its content."""

    suffix: str


_VALUE = {"type": ["number", "string", "boolean", "null"]}
_EXPRESSION = {"$ref": "#/$defs/Expression"}
_PRIMITIVES = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}


def _object(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": False}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _read_config(data: Any) -> Config:
    if not isinstance(data, dict) or any(isinstance(value, dict | list) for value in data.values()):
        raise ArtifactError("a configuration is an object of plain values")
    return Config(data)


_SPACE = _object(
    ["parameters"],
    parameters=_array(
        _object(
            ["name", "values"],
            name={"type": "string"},
            values=_array(_VALUE),
            priors=_array({"type": "number"}),
            default=_VALUE,
        )
    ),
    restrictions=_array(_EXPRESSION),
    together=_array(_object(["names", "rows"], names=_array({"type": "string"}), rows=_array(_array(_VALUE)))),
)

# type: (write, read, schema)
_SPECIAL: dict[Any, tuple[Callable[[Any], Any], Callable[[Any], Any], dict[str, Any]]] = {
    Expr: (Expr.to_json, expr.from_json, _EXPRESSION),
    Space: (Space.to_json, Space.from_json, _SPACE),
    Config: (dict, _read_config, {"type": "object", "additionalProperties": _VALUE}),
    Target: (str, Target.parse, {"type": "string", "pattern": "^sm_[0-9]+a?$"}),
}


@cache
def _hints(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record, include_extras=True)


def _required(record: Any) -> list[str]:
    return [entry.name for entry in fields(record) if entry.default is MISSING and entry.default_factory is MISSING]


def _alternatives(hint: Any) -> list[Any] | None:
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return None
    return [option for option in typing.get_args(hint) if option is not type(None)]


def _item_hints(hint: Any, count: int) -> list[Any]:
    items = list(typing.get_args(hint))
    return items[:1] * count if items[-1] is ... else items


def encode(value: Any, hint: Any, members: dict[str, bytes]) -> Any:
    if value is None:
        return None
    if hint in _SPECIAL:
        return _SPECIAL[hint][0](value)
    if options := _alternatives(hint):
        if len(options) == 1:
            return encode(value, options[0], members)
        return {"kind": type(value).__name__, **encode(value, type(value), members)}
    if typing.get_origin(hint) is Annotated:
        content = value.encode() if isinstance(value, str) else value
        name = f"{hashlib.sha256(content).hexdigest()[:20]}.{typing.get_args(hint)[1].suffix}"
        members[name] = content
        return name
    if typing.get_origin(hint) is tuple:
        return [encode(*pair, members) for pair in zip(value, _item_hints(hint, len(value)), strict=True)]
    if isinstance(hint, type) and is_dataclass(hint):
        return {name: encode(getattr(value, name), inner, members) for name, inner in _hints(hint).items()}
    return value


def decode(data: Any, hint: Any, member: Callable[[str], bytes], where: str) -> Any:
    def expect(holds: bool, wanted: str) -> None:
        if not holds:
            raise ArtifactError(f"{where} should be {wanted}")

    origin = typing.get_origin(hint)
    if options := _alternatives(hint):
        if data is None and type(None) in typing.get_args(hint):
            return None
        if len(options) == 1:
            return decode(data, options[0], member, where)
        kinds = {option.__name__: option for option in options}
        expect(isinstance(data, dict) and str(data.get("kind")) in kinds, f"one of {', '.join(kinds)}")
        return decode({key: data[key] for key in data if key != "kind"}, kinds[data["kind"]], member, where)
    if hint in _SPECIAL:
        return _SPECIAL[hint][1](data)
    if origin is Annotated:
        expect(isinstance(data, str), "the name of a file in the archive")
        return member(data).decode() if typing.get_args(hint)[0] is str else member(data)
    if origin is Literal:
        expect(data in typing.get_args(hint), f"one of {typing.get_args(hint)}")
        return data
    if origin is tuple:
        expect(isinstance(data, list), "a list")
        hints = _item_hints(hint, len(data))
        expect(len(data) == len(hints), f"a list of {len(hints)}")
        return tuple(decode(item, hints[at], member, f"{where}[{at}]") for at, item in enumerate(data))
    if isinstance(hint, type) and is_dataclass(hint):
        known = _hints(hint)
        expect(isinstance(data, dict) and set(_required(hint)) <= set(data), f"an object with {_required(hint)}")
        expect(set(data) <= set(known), f"an object with no fields but {list(known)}")
        return hint(**{name: decode(item, known[name], member, f"{where}.{name}") for name, item in data.items()})
    expect(type(data) is hint or (hint is float and type(data) is int), f"of type {_PRIMITIVES[hint]}")
    return data


def schema(hint: Any) -> dict[str, Any]:
    origin = typing.get_origin(hint)
    if options := _alternatives(hint):
        choices = [schema(option) for option in options]
        if len(options) > 1:
            for option, choice in zip(options, choices, strict=True):
                choice["required"].append("kind")
                choice["properties"]["kind"] = {"const": option.__name__}
        return {"anyOf": choices + [{"type": "null"}] * (type(None) in typing.get_args(hint))}
    if hint in _SPECIAL:
        return _SPECIAL[hint][2]
    if origin is Annotated:
        return {"type": "string", "description": "The name of a file in the archive."}
    if origin is Literal:
        return {"enum": list(typing.get_args(hint))}
    if origin is tuple:
        items = typing.get_args(hint)
        return _array(schema(items[0])) | ({} if items[-1] is ... else {"minItems": len(items), "maxItems": len(items)})
    if isinstance(hint, type) and is_dataclass(hint):
        return _object(_required(hint), **{name: schema(inner) for name, inner in _hints(hint).items()})
    return {"type": _PRIMITIVES[hint]}


def definitions() -> dict[str, Any]:
    names = sorted({*UNARY, *BINARY, *expr.LEAVES, "select"})
    node = _object(["operator", "operands"], operator={"enum": names}, operands=_array(_EXPRESSION))
    return {"Expression": {"anyOf": [_VALUE, node]}}
