"""A log's joints matched to a robot's by name, and put into radians and metres."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from embodied_evals.errors import InputError
from embodied_evals.fleet.clocks import unit_in
from embodied_evals.fleet.log import Channel, Log
from embodied_evals.scene.joints import SLIDE
from embodied_evals.scene.world import Stage
from embodied_evals.spec.cells import heading
from embodied_evals.spec.documents import read_document
from embodied_evals.spec.library import existing_file

MODEL = "model"
"""The calibration that takes the model's joint ranges for the arm's."""
# LeRobot's own scale for the 4096 ticks of a servo's turn.
_TICK, _MIDDLE = 2 * math.pi / 4095, 2047.5
_SI = ("rad", "m")
_SPEEDS = {"rad/s": 1.0, "deg/s": math.pi / 180, "°/s": math.pi / 180, "rpm": math.pi / 30, "rev/s": 2 * math.pi}
_EFFORTS = {"nm": 1.0, "n": 1.0, "mnm": 0.001, "nmm": 0.001, "ncm": 0.01}


class _Motor(BaseModel):
    """An entry of LeRobot's calibration file. The servo itself applies the homing offset."""

    range_min: float
    range_max: float
    drive_mode: Annotated[int, Field(ge=0, le=1)] = 0

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.range_min >= self.range_max:
            raise ValueError("range_min must be less than range_max")
        return self


Calibration = dict[str, _Motor] | str | None


def read_calibration(source: str | Path | None) -> Calibration:
    if source is None or source == MODEL:
        return source
    motors = read_document(existing_file("calibration file", source)).validate(dict[str, _Motor])
    return {heading(name): motor for name, motor in motors.items()}


def bare_name(name: str) -> str:
    """Without a unit or LeRobot's `.pos`."""
    return re.sub(r"(\.pos|[\s_]*[(\[][^\d)\]]+[)\]]|[\s_](rad|deg))$", "", name.strip(), flags=re.I)


class Matcher:
    """Knows each of a scene's joints by its name, and by the aliases that its robot declares."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._aliases = [
            (_key(robot.model_prefix + alias), robot.model_prefix + joint)
            for robot in stage.layout.robots
            for joint, aliases in robot.settings.aliases.items()
            for alias in aliases
        ]
        self.names = [*stage.layout.joints.names, *(name for name in stage.layout.coordinates if "." not in name)]
        self._own = {_key(name): name for name in self.names}

    def joint(self, name: str) -> str | None:
        key = _key(bare_name(name))
        return self._own.get(key) or next((j for alias, j in self._aliases if fnmatch.fnmatchcase(key, alias)), None)

    def match(self, names: Sequence[str], log: Log) -> dict[str, int]:
        """The column of each joint that the log has, in the model's order."""
        found: dict[str, int] = {}
        for column, name in enumerate(names):
            joint = self.joint(name) or self.joint(re.sub(r"(?i)^pos(ition)?\W|[\W_]pos(ition)?$", "", bare_name(name)))
            if joint and found.setdefault(joint, column) != column:
                raise log.error(f"both {names[found[joint]]} and {name} would be {joint}. Pick one in a mapping file.")
        if not found:
            advice = "Check --robot. Or name the columns with `joints: {names: [...]}` in a mapping file."
            own = ", ".join(self.stage.layout.joints.names)
            raise log.error(f"none of its joints ({', '.join(names[:12])}) is one of the robot's ({own}). {advice}")
        return {joint: found[joint] for joint in self.names if joint in found}


def stated_units(log: Log, channels: Sequence[Channel]) -> str | None:
    """What headings such as `q1 (deg)`, or a `unit` beside each value, say."""
    stated = set()
    for channel in channels:
        beside = log.channels.get(f"{channel.stream.name}.unit")
        stated.add(unit_in(beside.values[0] if beside and beside.is_text else channel.name))
        if re.search(r"\bJointState$", channel.stream.kind):
            return "rad"
    return "rad" if stated <= set(_SI) else "deg" if "deg" in stated and stated <= {"deg", "m"} else None


def own_scale(channel: Channel, key: str, units: str) -> float | None:
    """What puts a speed into the positions' `units` a second, or an effort into N m or N, given a heading with a unit.

    None if that unit is not understood.
    """
    if not (stated := re.search(r"[(\[]([^\d)\]]+)[)\]]$", channel.name.strip())):
        return 1.0
    unit = re.sub(r"[\s*·.\-]|(?<=rad)ians?|(?<=deg)rees?|(?<=/s)ec(ond)?", "", stated[1].lower())
    if key == "effort":
        return _EFFORTS.get(unit)
    if unit == "m/s" or unit == f"{units}/s":
        return 1.0
    return _SPEEDS[unit] / _SPEEDS[f"{units}/s"] if {unit, f"{units}/s"} <= _SPEEDS.keys() else None


def conversion(
    log: Log, logged: str, joint: str, units: str, calibration: Calibration, matcher: Matcher | None
) -> tuple[float, float, bool]:
    """The scale and offset that turn a joint's logged values into the model's, and whether they are approximate."""
    own = matcher and matcher.stage.model.joint(joint)
    is_gripper = "gripper" in heading(logged)
    # LeRobot gives a gripper in percent even where the other joints are in degrees.
    if units == "deg" and is_gripper and log.format.startswith("LeRobot"):
        units, calibration = "normalized", calibration or (MODEL if own else None)
        if calibration is None:
            return 0.01, 0.0, False
    if units in ("rad", "raw") or (units == "deg" and own and own.type[0] == SLIDE):
        return 1.0, 0.0, False
    if units == "deg":
        return math.pi / 180, 0.0, False
    if calibration is None:
        advice = "Give the arm's LeRobot calibration with --calibration FILE, or --calibration model to approximate it"
        raise log.error(f"{units} values need a calibration. {advice}, or keep them with --units raw.")
    low, high = own.range if own else (0.0, 0.0)
    if isinstance(calibration, str):
        if low == high:
            raise InputError(f"--calibration {MODEL} needs the range of {joint}. Give the robot with --robot.")
        motor = _Motor(
            range_min=_MIDDLE - (not is_gripper) * (high - low) / _TICK / 2,
            range_max=_MIDDLE + (1 + is_gripper) * (high - low) / _TICK / 2,
        )
    elif (found := calibration.get(heading(bare_name(logged))) or calibration.get(heading(joint))) is not None:
        motor = found
    else:
        raise log.error(f"the calibration has {', '.join(calibration)}, and not {logged}.")
    # A joint is at 0 in the middle of its range. A gripper is closed at one end, which is the model's lower limit.
    span, zero = motor.range_max - motor.range_min, low if is_gripper else 0.0
    if units == "normalized":
        return _TICK * span / (100 if is_gripper else 200), zero, isinstance(calibration, str)
    scale, ends = _TICK * (-1 if motor.drive_mode else 1), (motor.range_min, motor.range_max)
    return scale, zero - scale * (ends[motor.drive_mode] if is_gripper else np.mean(ends)), isinstance(calibration, str)


def _key(name: str) -> str:
    return re.sub(r"[\s_\-./]+", "", name.casefold())
