"""Cases added to a suite's file, whose comments and layout stay as its author left them."""

from __future__ import annotations

import fcntl
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from embodied_evals.errors import InputError, Place
from embodied_evals.recording.files import saving, write_whole
from embodied_evals.spec.documents import read_document
from embodied_evals.spec.fields import digest
from embodied_evals.spec.files import SuiteFile
from embodied_evals.spec.library import is_built_in, locate
from embodied_evals.spec.plan import is_suite


def check_suite(path: Path) -> SuiteFile | None:
    if path.suffix.lower() not in (".yaml", ".yml") or is_built_in(path):
        raise InputError("the suite must be a .yaml file of your own. A new one is made if need be.", Place(str(path)))
    if not path.exists():
        return None
    if not is_suite(document := read_document(path)):
        raise InputError("this is no suite. Name one, or a new file.", Place(str(path)))
    return document.validate(SuiteFile)


def add_cases(path: Path, task: Path, cases: Sequence[dict[str, Any]]) -> list[bool]:
    """Whether each case was new. Each has `name`, `origin` and `values`. A new suite is a regression suite."""
    with saving(path):
        # The file is replaced, so the lock is on its folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            return _add(path, task, cases)
        finally:
            os.close(folder)


def _add(path: Path, task: Path, cases: Sequence[dict[str, Any]]) -> list[bool]:
    suite, yaml = check_suite(path), YAML()
    yaml.preserve_quotes, yaml.width = True, 200
    yaml.indent(mapping=2, sequence=4, offset=2)
    data: Any = yaml.load(path) if suite else {"kind": "regression", "tasks": []}
    entries = {
        index: entry
        for index, entry in enumerate(suite.tasks if suite else ())
        if entry.cases and locate("task", entry.task, Place(str(path))).resolve() == task.resolve()
    }
    seen = {digest(case.values) for entry in entries.values() for case in entry.cases}
    new = [digest(case["values"]) not in seen and not seen.add(digest(case["values"])) for case in cases]  # type: ignore[func-returns-value]
    if any(new):
        if not entries:
            name = task.stem if is_built_in(task) else os.path.relpath(task, path.parent)
            data["tasks"].append({"task": name, "cases": []})
        data["tasks"][min(entries, default=-1)]["cases"].extend(
            _styled(case) for case, own in zip(cases, new, strict=True) if own
        )
        yaml.dump(data, out := io.BytesIO())
        write_whole(path.resolve(), out.getvalue())
    return new


def _styled(value: Any) -> Any:
    """With each list on one line."""
    if isinstance(value, dict):
        return {key: _styled(part) for key, part in value.items()}
    if isinstance(value, list):
        (value := CommentedSeq(value)).fa.set_flow_style()
    return value
