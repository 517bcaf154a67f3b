"""A policy by name or as an object: how to make it, and its identity."""

from __future__ import annotations

import contextlib
import copy
import functools
import glob
import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.guest.policy_host import is_factory
from embodied_evals.policies.actors import Actor, make_actor
from embodied_evals.policies.builtin import BUILT_IN
from embodied_evals.policies.clock import Clock, Lost
from embodied_evals.policies.elsewhere import Elsewhere
from embodied_evals.policies.wiring import Wired
from embodied_evals.spec.code import describe, import_code
from embodied_evals.spec.documents import Document, read_document
from embodied_evals.spec.library import SUFFIXES, existing_file
from embodied_evals.spec.policy import PolicyFile, Wiring

ADAPTERS = {
    "onnx": "onnx_model:OnnxModel",
    "openpi": "servers:OpenPi",
    "vla-eval": "servers:VlaEval",
    "agent": "agent:Agent",
}


@dataclass(frozen=True)
class PolicySource:
    """`policy` is a built-in name, `file.py:name`, `module:name`, `ADAPTER:ADDRESS`, or a function, class or object."""

    policy: Any
    args: Mapping[str, Any] = field(default_factory=dict)
    is_reference: bool = False
    """Whether it sees the observations that a task hides."""
    wiring: Wiring = field(default_factory=Wiring)
    label: str = ""
    """The policy file that it came from, if one."""
    given_args: Mapping[str, Any] | None = None
    """The arguments as the user gave them, if paths in `args` have been changed to suit another machine."""

    @classmethod
    def of(cls, policy: Any, args: Mapping[str, Any] | None = None, **wiring: Any) -> PolicySource:
        """`policy` may be a policy file too, whose arguments and wiring those given here replace."""
        args, label, given = dict(args or {}), "", {key: value for key, value in wiring.items() if value is not None}
        if isinstance(policy, Path) or (isinstance(policy, str) and policy.lower().endswith(SUFFIXES)):
            label, (policy, own_args, own) = str(policy), _read(existing_file("policy file", policy))
            args, given = own_args | args, own | given
        kind = policy.partition(":")[0] if isinstance(policy, str) and ":" in policy else ""
        if kind in ADAPTERS:
            given |= {key: args.pop(key) for key in Wiring.model_fields if key in args}
        wired = Document(Path(label or "--policy"), given).validate(Wiring)
        if kind == "agent":
            if wired.inputs or wired.output or wired.replan:
                raise InputError("an agent calls skills, so it takes no inputs, output or replan.")
            # It thinks at each call of its model, and not at each control step.
            args |= {"latency": wired.latency} if wired.latency else {}
            wired = wired.model_copy(update={"latency": 0.0})
        if wired.python and (not kind or kind in ADAPTERS):
            raise InputError("only a policy given as file.py:name or module:name can run in another interpreter.")
        return cls(policy, args, wiring=wired, label=label)

    @classmethod
    def named_in(cls, file: Path, policy: str, args: Mapping[str, Any]) -> PolicySource:
        """A policy that a task file names, as its supervisor or its reference."""
        return replace(cls.of(_located(file, policy), args), is_reference=True)

    @property
    def name(self) -> str:
        if isinstance(self.policy, str):
            return self.label or self.policy
        return getattr(self.policy, "__name__", type(self.policy).__name__).strip("<>")

    @property
    def is_users_file(self) -> bool:
        return isinstance(self.policy, str) and self.policy not in BUILT_IN

    @property
    def adapter(self) -> str | None:
        return ADAPTERS.get(self.policy.partition(":")[0]) if isinstance(self.policy, str) else None

    def actor(self, clock: Clock) -> Actor:
        make, is_only_one = self._maker(clock)
        wiring = self.wiring
        if wiring.inputs or wiring.output or wiring.replan or (self.adapter and not self.policy.startswith("agent:")):
            actor = make_actor(lambda: Wired(make(), wiring), clock, is_only_one)
        else:
            actor = make_actor(make, clock, is_only_one)
        actor.sees_everything |= self.is_reference
        return actor

    @functools.cached_property
    def _elsewhere(self) -> Elsewhere:
        if (where := self.policy.rpartition(":")[0]).endswith(".py"):
            existing_file("policy", where)
        return Elsewhere(str(self.wiring.python), self.policy, self.args)

    def _adapted(self, clock: Clock) -> Any:
        policy = self._construct(self._target(), self.policy.partition(":")[2])
        policy.timeout, policy.is_wired = clock.timeout, self.wiring.inputs is not None
        return policy

    def _maker(self, clock: Clock) -> tuple[Callable[[], Any], bool]:
        """What gives a policy for a trial, and whether that is the same stateful object each time."""
        if self.wiring.python:
            return self._elsewhere.make, False
        target = self._target()
        if self.adapter:
            try:
                if hasattr(target, "probe"):
                    self._adapted(clock).probe()
            except (Lost, RuntimeError) as error:
                raise InputError(f"{error}. Start the server, or check the address.") from None
            return lambda: self._adapted(clock), False
        if is_factory(target):
            return lambda: self._construct(target), False
        if inspect.isfunction(target) and not hasattr(target, "reset"):
            self._check_arguments(target, {})
            bound = functools.partial(target, **self.args) if self.args else target
            return lambda: bound, False
        if self.args:
            raise InputError(f"{self.name} is an object already, so it takes no arguments. Name its class instead.")
        if hasattr(target, "act_batch"):
            return lambda: target, False
        try:
            is_only_one = copy.deepcopy(target) is target
        except Exception as error:
            if hasattr(target, "act") and not hasattr(target, "reset"):
                cause = f"{self.name} cannot be copied ({describe(error)}) or reset. Give it a reset(seed) method."
                raise InputError(cause) from None
            return lambda: target, True
        return lambda: copy.deepcopy(target), is_only_one

    def identity(self) -> dict[str, Any]:
        """The name, the arguments, and a hash of the code, the arguments and the files that they name."""
        target = None if self.wiring.python else self._target()
        args = json.loads(json.dumps(dict(self.given_args or self.args), default=str, sort_keys=True))
        # How a server is reached changes no action, and may have to change before a run can be resumed.
        hashed = {key: args[key] for key in args if not (self.adapter and key in ("in_flight", "api_key_env"))}
        total = hashlib.sha256(json.dumps([getattr(target, "__qualname__", ""), hashed]).encode())
        files = self._elsewhere.files if self.wiring.python else code_files(target)
        if wiring := self.wiring.model_dump(mode="json", exclude_defaults=True, exclude={"python"}):
            total.update(json.dumps(wiring).encode())
        if self.adapter or self.wiring.python:
            kind, _, address = self.policy.partition(":")
            total.update(address.encode() * (kind != "onnx"))
        for path in (*files, *self.data_files()):
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        if not isinstance(self.policy, str):
            # An object's state, or what a function has captured, is part of what it does.
            with contextlib.suppress(Exception):
                total.update(cloudpickle.dumps(target))
        about: dict[str, Any] = {"wiring": wiring} if wiring else {}
        about |= {} if getattr(target, "is_repeatable", True) else {"repeatable": False}
        return {"name": self.name, "args": args, "hash": total.hexdigest()[:16], **about}

    def data_files(self) -> list[Path]:
        """Its model, and the files that its arguments name."""
        files = list(_named_files(json.loads(json.dumps(dict(self.args), default=str, sort_keys=True))))
        if not (self.adapter and self.policy.startswith("onnx:")):
            return files
        # A large model keeps its weights in files beside it.
        model = existing_file("model", self.policy.removeprefix("onnx:"))
        return sorted(filter(Path.is_file, model.parent.glob(f"{glob.escape(model.name)}*"))) + files

    def _target(self) -> Any:
        if not isinstance(self.policy, str):
            return self.policy
        if self.policy in BUILT_IN:
            return BUILT_IN[self.policy]
        where, colon, name = (f"{__package__}.{self.adapter}" if self.adapter else self.policy).rpartition(":")
        if not colon:
            if name.endswith(".py"):
                raise InputError(f"say which function or class of the file is the policy: {name}:NAME.")
            others = f"Your own is file.py:name, module:name or a policy file, or starts with {':, '.join(ADAPTERS)}:"
            raise InputError(f"{unknown('policy', name, BUILT_IN)} {others}")
        module = import_code(where, "policy")
        if not hasattr(module, name):
            raise InputError(unknown("name", name, (key for key in vars(module) if key[0] != "_")), Place(where))
        return getattr(module, name)

    def _construct(self, factory: Callable[..., Any], *leading: Any) -> Any:
        self._check_arguments(factory, *leading)
        try:
            return factory(*leading, **self.args)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"making the policy {self.name} failed: {describe(error)}") from None

    def _check_arguments(self, function: Callable[..., Any], *leading: Any) -> None:
        signature = inspect.signature(function)
        try:
            signature.bind(*leading, **self.args)
        except TypeError as error:
            names = list(signature.parameters)[len(leading) :]
            cause = next((unknown("argument", key, names) for key in self.args if key not in names), f"{error}.")
            raise InputError(
                f"the policy {self.name} cannot be called so: {cause} See --policy-arg KEY=VALUE."
            ) from None


def _read(path: Path) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A policy file's policy, arguments and wiring, with its paths taken from there."""
    file = (document := read_document(path)).validate(PolicyFile)
    if file.policy.lower().endswith(SUFFIXES):
        raise InputError("policy: name the policy itself, and not another policy file.", document.place("policy"))
    wiring = {key: getattr(file, key) for key in file.model_fields_set - {"policy", "args"}}
    if file.python and "/" in file.python:
        wiring["python"] = str(Path(_beside(path, file.python)).absolute())
    paths = {key: _beside(path, value) for key, value in file.args.items() if _names_a_file(path, value)}
    return _located(path, file.policy), file.args | ({} if file.policy.partition(":")[0] in ADAPTERS else paths), wiring


def _located(file: Path, policy: str) -> str:
    """A policy as `file` names it, with any path in it taken from there."""
    if policy.startswith("onnx:"):
        return f"onnx:{_beside(file, policy.removeprefix('onnx:'))}"
    is_path = policy.rpartition(":")[0].endswith(".py") or policy.lower().endswith(SUFFIXES)
    return _beside(file, policy) if is_path else policy


def _beside(file: Path, path: str) -> str:
    return str(file.parent / Path(path).expanduser())


def _names_a_file(file: Path, value: Any) -> bool:
    with contextlib.suppress(OSError):
        return isinstance(value, str) and bool(value.strip("./")) and (file.parent / value).exists()
    return False


def code_files(target: Any) -> list[Path]:
    """The file that defines the policy, and the modules from the same folder or package that it leads to."""
    start = inspect.getmodule(target if inspect.isclass(target) or inspect.isroutine(target) else type(target))
    if start is None or not Path(getattr(start, "__file__", None) or "").is_file():
        return []
    top = sys.modules.get(start.__name__.partition(".")[0], start)
    ours = top.__name__ == __name__.partition(".")[0]
    home = Path(str((start if ours else top).__file__ or start.__file__)).parent
    found, pending = {Path(str(start.__file__))}, [start]
    while pending:
        for value in list(vars(pending.pop()).values()):
            module = value if inspect.ismodule(value) else sys.modules.get(str(getattr(value, "__module__", "")))
            path = Path(getattr(module, "__file__", None) or "")
            is_own = path.is_relative_to(home) and "site-packages" not in path.relative_to(home).parts
            if module and is_own and path not in found and path.is_file():
                found.add(path)
                pending.append(module)
    return sorted(found)


def _named_files(value: Any) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _named_files(part)
    elif isinstance(value, str) and value.strip("./~"):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = Path(value).expanduser()
            yield from [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
