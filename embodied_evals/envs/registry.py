"""Makes the tasks known to Gymnasium. This file is loaded as soon as both packages are, so it stays light."""

from __future__ import annotations

import re

from embodied_evals.spec.library import available


def register() -> None:
    """`EmbodiedEvals/NAME-v0` for each task of the library and the project, and `Task-v0` for any file."""
    import gymnasium

    named = {name: {"task": name} for name in available("task") if re.fullmatch(r"[\w.-]+", name)}
    named["Task"] = {}
    for name, arguments in named.items():
        if (key := f"EmbodiedEvals/{name}-v0") not in gymnasium.registry:
            single, vector = (f"{__package__}.environments:{kind}" for kind in ("TaskEnv", "TaskVectorEnv"))
            gymnasium.register(key, single, vector_entry_point=vector, kwargs=arguments)
