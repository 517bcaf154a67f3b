"""`onnx:FILE`: a model run by ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.policies.wiring import Outputs
from embodied_evals.spec.library import existing_file

# A kernel's rounding depends on the number of rows, and a trial must not depend on how many others run beside it.
_ROWS = 16
_TYPES = {"float": "float32", "double": "float64"}


class OnnxModel:
    """`provider` is an execution provider of ONNX Runtime, such as CUDAExecutionProvider."""

    def __init__(self, address: str, provider: str = "CPUExecutionProvider", threads: int = 1) -> None:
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
        sizes = {each.shape[0] for each in self._inputs if each.shape and isinstance(each.shape[0], int)}
        self._rows = sizes.pop() if sizes else _ROWS
        self._is_batched = True

    def try_on(self, inputs: Mapping[str, Any]) -> Outputs:
        """Raises ValueError unless one row of inputs fits."""
        for each in self._inputs:
            if each.name not in inputs:
                takes = ", ".join(f"{each.name} {each.shape}" for each in self._inputs)
                raise ValueError(
                    f"the model takes {takes}. Say what they are made of, under `inputs` in a policy file."
                )
            # A model whose inputs are plain vectors has no axis for rows.
            self._is_batched = len(each.shape) > 1 or not isinstance(each.shape[0], int)
            given, wanted = np.shape(inputs[each.name])[1:] or (1,), each.shape[self._is_batched :] or [1]
            if all(isinstance(size, int) for size in wanted) and np.prod(given) != np.prod(wanted):
                raise ValueError(f"the model's {each.name} has shape {wanted}, and what is wired to it {list(given)}.")
        self._rows = self._rows if self._is_batched else 1
        return self.act_batch(inputs, [0], [0])

    def act_batch(self, inputs: Mapping[str, Any], ids: Sequence[int] | np.ndarray, seeds: Any) -> Outputs:
        count, rows, feeds = len(ids), self._rows, {}
        for each in self._inputs:
            kind, shape = each.type.removeprefix("tensor(").rstrip(")"), each.shape[self._is_batched :]
            values = np.asarray(inputs[each.name], dtype=_TYPES.get(kind, kind))
            values = values.reshape(count, *shape) if values.ndim - 1 != len(shape) else values
            feeds[each.name] = values[np.minimum(np.arange(count + -count % rows), count - 1)]
        parts = []
        for start in range(0, count, rows):
            own = {
                name: values[start : start + rows] if self._is_batched else values[start]
                for name, values in feeds.items()
            }
            parts.append([values if self._is_batched else values[None] for values in self._session.run(None, own)])
        return Outputs(
            zip(self._outputs, (np.concatenate(each)[:count] for each in zip(*parts, strict=True)), strict=True)
        )
