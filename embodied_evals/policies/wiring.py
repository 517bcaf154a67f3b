"""A policy's inputs built from observations, and its output turned into actions, as a policy file says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from embodied_evals.errors import InputError, unknown
from embodied_evals.policies.interface import Action, TaskInfo
from embodied_evals.scene import rotations
from embodied_evals.spec.policy import Output, Part, Wiring

Memory = dict[str, np.ndarray]
"""What one trial's inputs recall of its last call."""

_CONVERSIONS = {
    "down": lambda quat: -rotations.axes(quat.T)[:, 2].T,
    "xyzw": lambda quat: np.roll(quat, -1, axis=-1),
    "rotvec": lambda quat: rotations.between(np.array([1.0, 0, 0, 0]), quat),
}


class Outputs(dict[str, Any]):
    """A model's outputs by name, as an adapter gives them."""


class Wired:
    """Wraps a policy that serves one trial. Whatever else the policy has shows through."""

    def __init__(self, policy: Any, wiring: Wiring) -> None:
        self._policy, self._wiring = policy, wiring
        self._output = wiring.output or Output()
        self._memories: dict[int, Memory] = {}
        if hasattr(policy, "act_batch"):
            self.act_batch, self.forget = self._act_batch, self._forget
        else:
            self.act = self._act
            vars(self).update({"reset": self._reset} if hasattr(policy, "reset") else {})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def configure(self, info: TaskInfo) -> None:
        """Tries the wiring on a blank observation, so that a wrong name or length is known before any trial."""
        self._info = info
        blank: dict[str, Any] = {
            key: np.ones((1, *shape), np.uint8 if len(shape) == 3 else float)
            for key, shape in info.observations.items()
        }
        blank["instruction"] = [""]
        if hasattr(self._policy, "configure"):
            self._policy.configure(info)
        try:
            inputs = self._inputs(blank, [{}])
            if hasattr(self._policy, "try_on"):
                self._check_size(self._actions(self._chosen(self._policy.try_on(inputs)), blank).shape[-1])
        except ValueError as error:
            raise InputError(f"the policy does not fit {info.task}: {error}") from None

    def _reset(self, seed: int) -> None:
        self._memories.clear()
        self._policy.reset(seed)

    def _forget(self, ids: Sequence[int]) -> None:
        for trial in ids:
            self._memories.pop(trial, None)
        if hasattr(self._policy, "forget"):
            self._policy.forget(ids)

    def _act(self, obs: Mapping[str, Any]) -> Any:
        batch = {key: [value] if isinstance(value, str) else np.asarray(value)[None] for key, value in obs.items()}
        memories = [self._memories.setdefault(0, {})]
        inputs = _first_row(self._inputs(batch, memories)) if self._wiring.inputs else obs
        reply = getattr(self._policy, "act", self._policy)(inputs)
        if isinstance(reply, Outputs):
            reply = Outputs(
                {
                    key: np.asarray(value)[None]
                    for key, value in reply.items()
                    if key in self._recalled or key == self._key(reply)
                }
            )
            return self._finish(reply, batch, memories)[0]
        reply = Action(**reply) if isinstance(reply, Mapping) else reply if isinstance(reply, Action) else Action(reply)
        if reply.action is None:
            return reply
        return replace(reply, action=self._finish(Outputs(action=np.asarray(reply.action)[None]), batch, memories)[0])

    def _act_batch(self, obs: Mapping[str, Any], ids: np.ndarray, seeds: np.ndarray) -> Any:
        memories = [self._memories.setdefault(trial, {}) for trial in ids.tolist()]
        reply = self._policy.act_batch(self._inputs(obs, memories), ids, seeds)
        if isinstance(reply, Outputs):
            return self._finish(reply, obs, memories)
        reply = Action(**reply) if isinstance(reply, Mapping) else reply if isinstance(reply, Action) else Action(reply)
        return replace(reply, action=self._finish(Outputs(action=np.asarray(reply.action)), obs, memories))

    @property
    def _recalled(self) -> set[str]:
        return {part.previous for parts in (self._wiring.inputs or {}).values() for part in parts if part.previous}

    def _inputs(self, obs: Mapping[str, Any], memories: Sequence[Memory]) -> dict[str, Any]:
        if self._wiring.inputs is None:
            return dict(obs)
        inputs: dict[str, Any] = {}
        for name, parts in self._wiring.inputs.items():
            try:
                values = [self._part(part, obs, memories) for part in parts]
                joined = values[0] if len(values) == 1 else np.concatenate(values, axis=-1)
            except (ValueError, IndexError, TypeError) as error:
                raise ValueError(f"in the input {name.replace('>', '.')}: {error}") from None
            *groups, last = name.split(">")
            home = inputs
            for group in groups:
                home = home.setdefault(group, {})
            home[last] = joined
        return inputs

    def _part(self, part: Part, obs: Mapping[str, Any], memories: Sequence[Memory]) -> Any:
        if isinstance(part.value, str) or part.key == "instruction":
            return [part.value] * len(memories) if part.value else obs["instruction"]
        if part.previous:
            values = np.array([each.get(part.previous, np.zeros(part.shape or self._info.size)) for each in memories])
        else:
            values = np.tile(part.value, (len(memories), 1)) if part.key is None else _observed(obs, part.key)  # type: ignore[arg-type]
        if part.convert:
            if values.shape[-1] != 4:
                raise ValueError(f"{part.convert} converts a quaternion, and {part.key} has {values.shape[-1]} entries")
            values = _CONVERSIONS[part.convert](values)
        if part.resize:
            values = np.array([_resized(picture, part.resize, part.pad) for picture in values])
        values = values if part.pick is None else values[..., list(part.pick)]
        if part.model_fields_set & {"offset", "scale"}:
            values = (values + self._offset(part.offset, obs, values)) * part.scale
        values = values.clip(*part.clip) if part.clip else values
        values = np.moveaxis(values, -1, 1) if part.layout == "chw" else values
        return np.ascontiguousarray(values, dtype=part.dtype or (np.float32 if values.dtype.kind == "f" else None))

    def _offset(self, offset: str | tuple[float, ...], obs: Mapping[str, Any], like: np.ndarray) -> Any:
        """A named one that is short, as the arm's joints are of an action with a gripper, is filled up with zeros."""
        if not isinstance(offset, str):
            return offset
        if (name := offset.lstrip("-")) == "home":
            stage = self._info.stage
            values = np.concatenate([stage.start[0][robot.arm.qpos] for robot in stage.layout.robots])[None]
        else:
            values = _observed(obs, name)
        values = np.pad(values, [(0, 0), (0, max(0, like.shape[-1] - values.shape[-1]))]) * (
            -1 if offset[0] == "-" else 1
        )
        return values[:, None] if like.ndim == 3 else values

    def _key(self, outputs: Outputs) -> str:
        others = [key for key in outputs if key not in self._recalled]
        key = self._output.key or (others[0] if len(others) == 1 else "actions")
        if key not in outputs:
            raise ValueError(f"say which is the action with `output: {{key: ...}}`: {unknown('output', key, outputs)}")
        return key

    def _chosen(self, outputs: Outputs) -> np.ndarray:
        values = np.asarray(outputs[self._key(outputs)], dtype=float)
        return values[:, : self._wiring.replan] if values.ndim == 3 else values

    def _actions(self, values: np.ndarray, obs: Mapping[str, Any]) -> np.ndarray:
        output = self._output
        try:
            values = values if output.pick is None else values[..., list(output.pick)]
            values = values * output.scale + self._offset(output.offset, obs, values)
        except (ValueError, IndexError) as error:
            raise ValueError(f"in the output: {error}") from None
        return values.clip(*output.clip) if output.clip else values

    def _check_size(self, size: int) -> None:
        if size != (info := self._info).size:
            raise ValueError(f"it gives {size} numbers, and {info.mode} takes {info.size}: {', '.join(info.names)}.")

    def _finish(self, outputs: Outputs, obs: Mapping[str, Any], memories: Sequence[Memory]) -> np.ndarray:
        actions = self._actions(raw := self._chosen(outputs), obs)
        last = {"output": raw[:, -1] if raw.ndim == 3 else raw, "action": actions[:, -1] if raw.ndim == 3 else actions}
        for name in self._recalled:
            if name not in last and name not in outputs:
                raise ValueError(unknown("output to recall", name, [*last, *outputs]))
            for memory, row in zip(memories, last[name] if name in last else outputs[name], strict=True):
                memory[name] = row
        return actions


def _observed(obs: Mapping[str, Any], key: str) -> np.ndarray:
    if key not in obs:
        raise ValueError(unknown("observation", key, obs))
    return obs[key][:, None] if obs[key].ndim == 1 else obs[key]


def _resized(picture: np.ndarray, size: tuple[int, int], pad: bool) -> np.ndarray:
    from PIL import Image, ImageOps

    if picture.ndim < 2:
        raise ValueError("only a picture can be resized")
    image = Image.fromarray(picture if picture.dtype == np.uint8 else picture.astype(np.float32))
    return np.asarray(
        ImageOps.pad(image, size, Image.Resampling.BILINEAR) if pad else image.resize(size, Image.Resampling.BILINEAR)
    )


def _first_row(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _first_row(value) if isinstance(value, dict) else value[0] for key, value in inputs.items()}
