"""Numbers in sentences."""

from __future__ import annotations


def count(number: int, noun: str, one: str = "", many: str = "") -> str:
    """Such as "1 trial has" or "2 trials have". `one` and `many` are the forms of a verb to follow."""
    return (f"1 {noun} {one}" if number == 1 else f"{number} {noun}s {many}").rstrip()
