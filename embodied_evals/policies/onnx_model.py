"""`onnx:FILE`: a model run by ONNX Runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.policies.wiring import Outputs
from embodied_evals.spec.library import existing_file

_TYPES = {"float": "float32", "double": "float64", "string": "object"}


class OnnxModel:
    """`provider` is an execution provider of ONNX Runtime, such as CUDAExecutionProvider.

    Each run of the model has `rows` rows, filled up if need be: a kernel's rounding depends on their number,
    and a trial must not depend on how many others run beside it.
    """

    def __init__(self, address: str, provider: str = "CPUExecutionProvider", threads: int = 1, rows: int = 16) -> None:
        for name, value in (("threads", threads), ("rows", rows)):
            if not isinstance(value, int) or not 1 <= value <= 1024:
                raise InputError(f"{name} is a whole number from 1 to 1024, got {value!r}.")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError:
            raise InputError("an ONNX policy needs a package. Install it with: pip install onnxruntime") from None
        onnxruntime.disable_telemetry_events()
        if provider not in onnxruntime.get_available_providers():
            raise InputError(unknown("provider", provider, onnxruntime.get_available_providers()))
        options, path = onnxruntime.SessionOptions(), existing_file("model", address)
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=[provider])
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot load it: {error!s:.300}", Place(address)) from None
        self._inputs, self._outputs = self._session.get_inputs(), [each.name for each in self._session.get_outputs()]
        firsts = {_first_axis(each.shape, rows) for each in self._inputs}
        # Otherwise it has no axis for trials, or has it elsewhere, as the state of an LSTM does.
        self._is_batched = len(firsts) == 1 and 0 not in firsts
        self._rows = firsts.pop() if self._is_batched else 1

    def try_on(self, inputs: Mapping[str, Any]) -> Outputs:
        """Raises ValueError unless one row of inputs fits."""
        if any(each.name not in inputs for each in self._inputs):
            takes = ", ".join(f"{each.name} {each.shape}" for each in self._inputs)
            raise ValueError(f"the model takes {takes}. Say what they are made of, under `inputs` in a policy file.")
        return self.act_batch(inputs, [0], [0])

    def act_batch(self, inputs: Mapping[str, Any], ids: Sequence[int] | np.ndarray, seeds: Any) -> Outputs:
        count, rows, feeds = len(ids), self._rows, {}
        for each in self._inputs:
            kind = each.type.removeprefix("tensor(").rstrip(")")
            values = np.asarray(inputs[each.name], dtype=_TYPES.get(kind, kind))
            values = _shaped(each.name, values, each.shape[self._is_batched :])
            feeds[each.name] = values[np.minimum(np.arange(count + -count % rows), count - 1)]
        parts = []
        for start in range(0, count, rows):
            own = {
                name: values[start : start + rows] if self._is_batched else values[start, ...]
                for name, values in feeds.items()
            }
            parts.append([values if self._is_batched else values[None] for values in self._session.run(None, own)])
        return Outputs(
            zip(self._outputs, (np.concatenate(each)[:count] for each in zip(*parts, strict=True)), strict=True)
        )


def _first_axis(shape: list[Any], rows: int) -> int:
    """How many rows an input takes, or 0 if it is a plain number or vector."""
    if shape and not isinstance(shape[0], int):
        return rows
    return shape[0] if len(shape) > 1 else 0


def _shaped(name: str, values: np.ndarray, wanted: list[Any]) -> np.ndarray:
    """Each row in the model's shape, by adding or dropping axes of length 1."""
    given = list(values.shape[1:])
    if len(given) == len(wanted) and all(a == b or not isinstance(b, int) for a, b in zip(given, wanted, strict=True)):
        return values
    shape = [size if isinstance(size, int) else 1 for size in wanted]
    long, long_wanted = ([size for size in sizes if size != 1] for sizes in (given, shape))
    if long != long_wanted and long != [math.prod(shape)]:
        raise ValueError(f"the model's {name} has shape {wanted}, and what is wired to it {given}.")
    return values.reshape(len(values), *shape)
