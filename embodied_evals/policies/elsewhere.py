"""A policy that runs in another interpreter, behind objects that look like any other policy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from embodied_evals.errors import InputError
from embodied_evals.guest.link import Guest, GuestError
from embodied_evals.policies.actors import Bystander
from embodied_evals.policies.interface import TaskInfo


class Elsewhere:
    """One interpreter for all the copies of a policy. After a crash or a time-out it starts again."""

    def __init__(self, python: str, reference: str, args: Mapping[str, Any]) -> None:
        self._python, self._reference, self._args = python, reference, dict(args)
        self._numbers = itertools.count()
        self.dropped: list[int] = []
        self._start()

    def make(self) -> Any:
        if not self.guest.is_alive:
            self._start()
        number, dropped, self.dropped = next(self._numbers), self.dropped, []
        return _Copy(self, number, self._ask("make", number, self._args, dropped))

    def _start(self) -> None:
        self.guest = Guest(self._python, "policy_host")
        about = self._ask("load", self._reference)
        home = Path(about["files"][0]).parent
        self.files = sorted({path for path in map(Path, about["files"]) if path.parent == home})
        """The policy's file, and the modules beside it that it imports."""

    def _ask(self, *words: Any) -> Any:
        try:
            return self.guest.call(*words)
        except GuestError as error:
            raise InputError(f"loading {self._reference} in {self._python} failed: {error}") from None


class _Copy:
    def __init__(self, home: Elsewhere, number: int, methods: list[str]) -> None:
        self._home, self._guest, self._number, self._methods = home, home.guest, number, methods

    def __getattr__(self, name: str) -> Any:
        if name not in self._methods:
            raise AttributeError(name)
        return functools.partial(self._call, name)

    @property
    def _is_gone(self) -> bool:
        return not self._guest.is_alive

    def configure(self, info: TaskInfo) -> None:
        if "configure" in self._methods:
            self._call("configure", {key: value for key, value in vars(info).items() if key not in ("stage", "spans")})

    def _call(self, method: str, *arguments: Any) -> Any:
        if not self._is_gone:
            return self._guest.call("call", self._number, method, *arguments)
        if method.startswith("act"):
            raise Bystander("the policy's interpreter ended during another trial")
        return None

    def __del__(self) -> None:
        self._home.dropped.append(self._number)
