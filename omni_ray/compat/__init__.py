"""Keeps every released name importable. `moved.toml` is the table, and this is its import hook."""

import inspect
import sys
import tomllib
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_TABLE = tomllib.loads(Path(__file__).with_name("moved.toml").read_text("utf-8"))
STABLE: list[str] = _TABLE["stable"]
MODULES: dict[str, str] = _TABLE["modules"]
NAMES: dict[str, dict[str, str]] = _TABLE["names"]
MEMBERS: dict[str, dict[str, dict[str, str]]] = _TABLE["members"]


def install() -> None:
    sys.meta_path.insert(0, _MovedNameFinder())


class _MovedNameFinder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MODULES:
            is_package = any(other.startswith(f"{name}.") for other in MODULES)
            return ModuleSpec(name, _MovedModuleLoader(), is_package=is_package)
        if (name in NAMES or name in MEMBERS) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _OldNamesLoader(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _MovedModuleLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _warn(module.__name__, module.__name__, MODULES[module.__name__])
        import_module(MODULES[module.__name__])


class _MovedModule(ModuleType):
    """Reads and writes go to where each name is now."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            names = [*vars(import_module(MODULES[self.__name__])), *NAMES.get(self.__name__, ())]
            return [name for name in names if not name.startswith("_")]
        if name.startswith("__"):
            raise AttributeError(name)
        return _moved_name(self.__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("__") and not isinstance(value, _MovedModule):
            module, new_name = _new_place(self.__name__, name)
            target = vars(import_module(module))
            vars(self).setdefault("__originals__", {}).setdefault(name, target.get(new_name))
            target[new_name] = value
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """Undo a write. That is how `mock.patch` ends, for a name that it did not find here."""
        setattr(self, name, vars(self).get("__originals__", {}).get(name))
        super().__delattr__(name)


class _OldNamesLoader:
    """Loads a module as usual, and then adds the old spellings of its names."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        if module.__name__ in NAMES:
            vars(module)["__getattr__"] = partial(_moved_name, module.__name__)
        for owner, renames in MEMBERS.get(module.__name__, {}).items():
            _add_old_members(module, owner, renames)


def _new_place(module: str, name: str) -> tuple[str, str]:
    new_module, _, new_name = NAMES.get(module, {}).get(name, name).rpartition(":")
    return new_module or MODULES.get(module, module), new_name


def _moved_name(module: str, name: str) -> Any:
    if (place := _new_place(module, name)) == (module, name):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    value = resolve_name(":".join(place))
    _warn(module, f"{module}.{name}", ".".join(place))
    return value


def _add_old_members(module: ModuleType, name: str, renames: Mapping[str, str]) -> None:
    """Old spellings of a function's parameters, or of a class's attributes and parameters."""
    owner = getattr(module, name)
    if not isinstance(owner, type):
        setattr(module, name, _with_old_keywords(owner, renames))
        return
    for method_name, method in list(vars(owner).items()):
        if inspect.isfunction(method):
            setattr(owner, method_name, _with_old_keywords(method, renames))
    for old, new in renames.items():
        setattr(owner, old, _old_attribute(owner, old, new))


def _old_attribute(owner: type, old: str, new: str) -> property:
    def read(instance: object) -> Any:
        _warn(owner.__module__, f"{owner.__name__}.{old}", new)
        return getattr(instance, new)

    return property(read, lambda instance, value: setattr(instance, new, value))


def _with_old_keywords(function: Any, renames: Mapping[str, str]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    old_names = {new: old for old, new in renames.items() if new in signature.parameters}
    if not old_names:
        return function  # type: ignore[no-any-return]

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        for new, old in old_names.items():
            if old in keywords:
                _warn(function.__module__, f"the parameter {old}", new)
                keywords[new] = keywords.pop(old)
        return function(*arguments, **keywords)

    # The released signature, with the new spellings added as optional keywords.
    parameters = signature.parameters
    released = [it.replace(name=old_names.get(it.name, it.name)) for it in parameters.values()]
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [parameters[new].replace(kind=keyword, default=...) for new in old_names]
    ordered = sorted([*released, *added], key=lambda parameter: parameter.kind)
    vars(wrapper)["__signature__"] = signature.replace(parameters=ordered)
    return wrapper


def _warn(module: str, old: str, new: str) -> None:
    if module in STABLE:
        return
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename == __file__:
        level, frame = level + 1, frame.f_back
    warnings.warn(f"{old} is deprecated; use {new}", DeprecationWarning, level)
