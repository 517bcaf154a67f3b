"""Whatever a policy returned, checked and put into one form."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from embodied_evals.errors import unknown
from embodied_evals.policies.interface import Action, TaskInfo, Traces

MAX_CHUNK = 10_000
MAX_TEXT = 1_000_000


class BadReply(ValueError):
    """The policy returned something that is no action."""


@dataclass(frozen=True)
class Reply:
    """One trial's checked reply. `chunk` has shape (steps, size), and `said` holds (event kind, JSON data)."""

    chunk: np.ndarray
    done: bool = False
    said: tuple[tuple[str, Any], ...] = ()


@dataclass
class Replies:
    """The replies for n trials. A row that is in neither `rich` nor `errors` is a plain action in `actions`."""

    actions: np.ndarray
    latency: np.ndarray
    rich: dict[int, Reply] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    lost: set[int] = field(default_factory=set)
    """The rows whose error is no fault of the policy."""
    is_shared_error: bool = False
    """Whether the errors are one fault of a call for several trials, so that none of them is known to be the cause."""

    def take(self, row: int, output: Any, info: TaskInfo) -> None:
        try:
            reply = parse(output, info)
        except BadReply as error:
            self.errors[row] = str(error)
            return
        if len(reply.chunk) == 1 and not reply.done and not reply.said:
            self.actions[row] = reply.chunk[0]
        else:
            self.rich[row] = reply

    def take_batch(self, output: Any, info: TaskInfo) -> None:
        """Raises BadReply unless `output` has an entry for each trial."""
        count, output = len(self.actions), _as_action(output)
        if not isinstance(output, Action):
            output = Action(output)
        fields = {key: value for key, value in vars(output).items() if value is not None}
        columns = {key: value for key, value in fields.items() if _is_column(key, value)}
        for key, column in columns.items():
            if len(column) != count:
                raise BadReply(f"act_batch returned {len(column)} entries of {key} for {count} trials")
        rows: Iterator[int] | range = range(count)
        actions = output.action
        if isinstance(actions, np.ndarray) and actions.shape == self.actions.shape and actions.dtype.kind == "f":
            self.actions[:] = actions
            extras = [value for key, value in fields.items() if key != "action" and value is not False]
            rows = (
                row for row in rows if any(not isinstance(e, np.ndarray) or e[row] is not np.False_ for e in extras)
            )
            if set(fields) <= {"action", "done"} and np.shape(output.done) in ((), (count,)):
                rows = iter(np.flatnonzero(np.broadcast_to(output.done, count)).tolist())
        for row in rows:
            entry = fields | {key: column[row] for key, column in columns.items()}
            is_own = isinstance(entry.get("action"), Action | Mapping)
            self.take(row, entry["action"] if is_own else Action(**entry), info)

    def check_numbers(self, info: TaskInfo) -> None:
        """Apply to the plain actions, all at once, the checks that `parse` makes on one."""
        for row in np.flatnonzero(_is_unusable(self.actions, info)).tolist():
            if row not in self.rich and row not in self.errors:
                self.take(row, self.actions[row], info)


def parse(output: Any, info: TaskInfo) -> Reply:
    output = _as_action(output)
    if not isinstance(output, Action):
        return Reply(_chunk(output, info))
    done = _flag("done", output.done) or False
    chunk = np.zeros((0, info.size)) if done and output.action is None else _chunk(output.action, info)
    traces = output.trace if isinstance(output.trace, Traces) else [output.trace]
    said = [
        ("text", output.text or None),
        *(("trace", each) for each in traces),
        ("claim", _flag("claim", output.claim)),
    ]
    return Reply(chunk, done, tuple((kind, _as_json(value)) for kind, value in said if value is not None))


def _as_action(output: Any) -> Any:
    if not isinstance(output, Mapping):
        return output
    for key in output.keys() - Action.__dataclass_fields__.keys():
        raise BadReply(f"the policy returned a dict with an {unknown('key', key, Action.__dataclass_fields__)}")
    return Action(**output)


def _is_column(key: str, value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _chunk(values: Any, info: TaskInfo) -> np.ndarray:
    wanted = f"{info.mode} takes {info.size} numbers: {', '.join(info.names)}"
    try:
        chunk = np.array(values)
    except Exception as error:
        raise BadReply(f"the policy returned {values!r:.80}, which is no array ({error}); {wanted}") from None
    if chunk.dtype.kind not in "fiub":
        raise BadReply(f"the policy returned {values!r:.80}; {wanted}")
    if chunk.ndim not in (1, 2) or chunk.shape[-1] != info.size or not chunk.size:
        raise BadReply(f"the policy returned an action of shape {chunk.shape}; {wanted}")
    chunk = chunk.reshape(-1, info.size).astype(float)
    if len(chunk) > MAX_CHUNK:
        raise BadReply(f"the policy returned {len(chunk)} actions at once, and the limit is {MAX_CHUNK}")
    if (unusable := _is_unusable(chunk, info)).any():
        bad = chunk[unusable.argmax()]
        what = "a zero quaternion" if np.isfinite(bad).all() else "NaN or infinity"
        raise BadReply(f"the policy returned {what}: {bad.tolist()}")
    return chunk


def _is_unusable(actions: np.ndarray, info: TaskInfo) -> np.ndarray:
    unusable = ~np.isfinite(actions).all(1)
    for span in info.spans if info.mode == "tool_pose" else ():
        unusable |= np.abs(actions[:, span][:, 3:7]).max(1) < 1e-9
    return unusable


def _flag(name: str, value: Any) -> bool | None:
    if value is not None and (np.ndim(value) or value not in (True, False)):
        raise BadReply(f"{name} must be True or False, got {value!r:.60}")
    return None if value is None else bool(value)


def _as_json(value: Any) -> Any:
    try:
        text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadReply(f"text and trace must be JSON data: {error}") from None
    if len(text) > MAX_TEXT:
        raise BadReply(f"text or trace is longer than the limit of {MAX_TEXT:,} characters")
    return json.loads(text)
