"""Holds a user's policies in their own interpreter."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from types import SimpleNamespace
from typing import Any

from embodied_evals.guest.wire import find

METHODS = ("act", "act_batch", "reset", "configure", "forget")


def is_factory(target: Any) -> bool:
    """A class; or a function with no positional parameter, which cannot take an observation."""
    if not inspect.isfunction(target):
        return inspect.isclass(target)
    kinds = {each.kind for each in inspect.signature(target).parameters.values()}
    return kinds <= {inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD}


class Service:
    def __init__(self) -> None:
        self._policies: dict[int, Any] = {}

    def load(self, reference: str) -> dict[str, Any]:
        """Where its code is, for its identity."""
        self._target = target = find(reference)
        module = sys.modules[
            (target if inspect.isclass(target) or inspect.isroutine(target) else type(target)).__module__
        ]
        found: list[Any] = [
            module,
            *(value if inspect.ismodule(value) else inspect.getmodule(value) for value in vars(module).values()),
        ]
        return {"files": [each.__file__ for each in found if getattr(each, "__file__", None)]}

    def make(self, number: int, args: dict[str, Any], dropped: list[int]) -> list[str]:
        """Returns the methods that the new policy has."""
        for old in dropped:
            self._policies.pop(old, None)
        target = self._target
        if is_factory(target):
            policy = target(**args)
        elif inspect.isfunction(target):
            inspect.signature(target).bind(None, **args)
            policy = functools.partial(target, **args)
        elif args:
            raise TypeError("it is an object already, so it takes no arguments. Name its class instead.")
        else:
            policy = target if hasattr(target, "act_batch") else copy.deepcopy(target)
        has_method = hasattr(policy, "act") or hasattr(policy, "act_batch")
        if not has_method and not callable(policy):
            raise TypeError(f"a policy is a function, or an object with act(obs) or act_batch; got {policy!r:.80}.")
        self._policies[number] = policy if has_method else SimpleNamespace(act=policy)
        return [name for name in METHODS if hasattr(self._policies[number], name)]

    def call(self, number: int, method: str, *arguments: Any) -> Any:
        given = [SimpleNamespace(**arguments[0])] if method == "configure" else arguments
        result = getattr(self._policies[number], method)(*given)
        return result if method.startswith("act") else None
