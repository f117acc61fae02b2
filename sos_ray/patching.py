"""Changing environment variables, globals or methods for the length of a block."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def replaced(target: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {key: target[key] for key in values if key in target}
    target.update(values)
    try:
        yield
    finally:
        for key in values.keys() - before.keys():
            target.pop(key, None)
        target.update(before)


@contextmanager
def replaced_methods(owner: type, methods: Mapping[str, Any]) -> Iterator[None]:
    with ExitStack() as undo:
        for name, method in methods.items():
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, method)
        yield
