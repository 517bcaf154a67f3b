"""A policy that runs in another interpreter, behind objects that look like any other policy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from embodied_evals.errors import InputError
from embodied_evals.guest.link import Guest, GuestError
from embodied_evals.policies.clock import Lost
from embodied_evals.policies.interface import TaskInfo


class Elsewhere:
    """One interpreter for all the copies of a policy. After a crash or a time-out it starts again."""

    def __init__(self, python: str, reference: str, args: Mapping[str, Any]) -> None:
        self._python, self._reference, self._args = python, reference, dict(args)
        self._numbers = itertools.count()
        self.dropped: list[int] = []
        self._start()

    def make(self) -> Any:
        number, methods = self.place()
        policy = _Copy(self, number)
        vars(policy).update({name: functools.partial(policy.call, name) for name in methods if name != "configure"})
        return policy

    def place(self) -> tuple[int, list[str]]:
        """A new copy's number, and its methods."""
        if not self.guest.is_alive:
            self._start()
        number, dropped, self.dropped = next(self._numbers), self.dropped, []
        self.methods = self._ask("make", number, self._args, dropped)
        return number, self.methods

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
    def __init__(self, home: Elsewhere, number: int) -> None:
        self._home, self._guest, self._number = home, home.guest, number
        self._info: dict[str, Any] = {}
        self._live: set[int] = set()

    def configure(self, info: TaskInfo) -> None:
        self._info = {key: value for key, value in vars(info).items() if key not in ("stage", "spans")}
        if "configure" in self._home.methods:
            self.call("configure", self._info)

    def call(self, method: str, *arguments: Any) -> Any:
        if not self._guest.is_alive:
            if method == "forget":
                return None
            # Its state went with the interpreter, so only a trial that has not begun can use a new copy.
            if method == "act" or (method == "act_batch" and self._live & set(arguments[1].tolist())):
                raise Lost("the policy's interpreter ended during another trial")
            self._number, self._guest = self._home.place()[0], self._home.guest
            if "configure" in self._home.methods and method != "configure":
                self._guest.call("call", self._number, "configure", self._info)
        if method == "act_batch":
            self._live = set(arguments[1].tolist())
        return self._guest.call("call", self._number, method, *arguments)

    def __del__(self) -> None:
        self._home.dropped.append(self._number)
