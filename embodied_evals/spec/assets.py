"""The files of a task's models, named by their content."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from embodied_evals.errors import InputError, Place

MAX_FILE_BYTES = 500_000_000
ASSET_NAME = re.compile(r"[0-9a-f]{64}\.\w+")

Assets = dict[str, bytes]


def add_asset(content: bytes, suffix: str, assets: Assets) -> str:
    name = hashlib.sha256(content).hexdigest() + suffix.lower()
    assets[name] = content
    return name


def with_references(name: str, read: Callable[[str], bytes]) -> Assets:
    """A stored asset, and all that it refers to."""
    assets = {name: read(name)}
    if name.endswith((".xml", ".urdf")):
        for other in set(ASSET_NAME.findall(assets[name].decode())):
            assets |= with_references(other, read)
    return assets


def file_content(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"the file is larger than the limit of {MAX_FILE_BYTES // 10**6} MB.", Place(str(path)))
    return path.read_bytes()
