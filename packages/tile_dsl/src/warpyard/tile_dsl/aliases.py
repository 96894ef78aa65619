"""The module paths of Tilus, so that its programs need only the first word of their imports changed."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from warpyard.tile_dsl import dtypes, layout, program, surface
from warpyard.tile_dsl.host import tensor, testing
from warpyard.tile_dsl.settings import logging, option, target


def _names(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def install(package: ModuleType) -> None:
    for module in (logging, option, target, tensor, testing):
        name = module.__name__.rpartition(".")[2]
        sys.modules[f"{package.__name__}.{name}"] = vars(package)[name] = module
    types = _names(dtypes, "DataType PointerType void_p data_type")
    tensors = _names(program, "Tensor RegisterTensor SharedTensor GlobalTensor TMemoryTensor")
    layouts = _names(layout, " ".join(layout.__all__))
    modules = {
        "kernels": _names(tensor, "cast Cast"),
        "lang": _names(surface, "Script Class Attributes InstantiatedScript autotune"),
        "ir": types | tensors | _names(layout, "RegisterLayout SharedLayout GlobalLayout TMemoryLayout"),
        "ir.tensor": tensors,
        "ir.layout": layouts,
        "ir.layout.ops": layouts,
        "ir.layout.register_layout": layouts,
        "ir.layout.shared_layout": layouts,
        "ir.layout.global_layout": layouts,
        "ir.layout.cuda": {},
        "ir.layout.cuda.tcgen05": {},
        "ir.layout.cuda.tcgen05.smem": _names(layout, "Tcgen05SwizzleMode generate_canonical_layout"),
        "hidet": dtypes.BY_NAME,
        "hidet.ir": types,
        "hidet.ir.type": types,
        "hidet.ir.dtypes": dtypes.BY_NAME,
    }
    for path, names in modules.items():
        module = module_from_spec(ModuleSpec(f"{package.__name__}.{path}", None, is_package=True))
        vars(module).update(names)
        sys.modules[module.__name__] = module
        parent, _, last = module.__name__.rpartition(".")
        vars(sys.modules[parent]).setdefault(last, module)  # `ir.layout.shared_layout` stays the function.
