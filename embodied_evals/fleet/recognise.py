"""The mapping that a log needs no file for: what its format, its types and its names say."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from embodied_evals.fleet.columns import IDENTIFIER
from embodied_evals.fleet.joints import Matcher, bare_name
from embodied_evals.fleet.log import Channel, Log, natural_order
from embodied_evals.spec.cells import TRUTHS, plain

Draft = dict[str, Any]

_TIME = r"(header )?(time|times|timestamp|timestamps|time stamp|stamp|t|date ?time|elapsed( time)?)( \w+)?"
_EPISODE = r"episode( index| id| idx| number)?|cycle|run( id)?|trial( id)?"
_FLAGS = {
    "stops": r".*\b(protective ?stop(ped)?|e ?stop(ped)?|emergency ?stop(ped)?|safety ?stop(ped)?)",
    "takeovers": r".*\b(take ?over|intervention)",
    "lost_grips": r".*\b(grip ?lost|lost ?grip)",
}
_IS_ON = r"( (active|pressed|triggered|engaged|on|flag|val|value))?"
_OUTCOME = r"(.*\b)?(success|successful|succeeded|outcome)"
_OF_THE_WHOLE = r"((.* )?(task|episode|run|trial|mission|eval) )?((is|next|infos?|final|result|outcome) )*\w+"
"""As against the success of one grasp or plan."""
_TEXTS = {
    "instruction": r"task|(language )?instruction",
    "robot_id": r"robot( id| name)?",
    "policy": r"policy( version)?",
}
_NOT_MEASURED = re.compile(r"command|cmd|target|desired|goal|reference|setpoint|gain|leader", re.I)
# The modes of ur_dashboard_msgs/SafetyMode, which RTDE shares, and of franka_msgs/FrankaState.
_UR_STOPS = {"protective stop": [3], "safeguard stop": [5, 12, 13], "emergency stop": [6, 7], "safety fault": [8, 9]}
_UR_BITS = {"protective stop": [2], "safeguard stop": [4], "emergency stop": [5, 6, 7], "safety fault": [8, 9]}
"""Of RTDE's safety_status_bits."""
_FRANKA_STOPS, _FRANKA_GUIDING = {"reflex": [4], "user stop": [5]}, [3]
_QUANTITIES = {
    "position": r"pos|position|positions|angle|q",
    "velocity": r"vel|velocity|velocities|speed|qd|dq",
    "effort": r"effort|torque|tau",
}
_OTHER_QUANTITIES = "|".join([*_QUANTITIES.values(), "current|temp|temperature|voltage|mode|acc|accel|error"])
_NO_JOINTS = "x|y|z|tool|tcp|ee|eef|base|object"


def recognise(log: Log, matcher: Matcher | None) -> Draft:
    """As a mapping file's data."""
    draft: Draft = {"stops": [], "takeovers": [], "lost_grips": [], "events": []}
    is_table = all(stream.logged is None for stream in log.streams)
    if is_table:
        draft["time"] = {"channel": name} if (name := _first(log, _TIME)) else {}
        if name := _first(log, _EPISODE):
            draft["episodes"] = {"column": name}
    for key, pattern in _FLAGS.items():
        draft[key] += [{"channel": name} for name in _flags(log, key, pattern)]
    draft["outcome"] = _outcome(log)
    for key, pattern in _TEXTS.items():
        if found := [name for name in _named(log, pattern) if log.channels[name].is_text or IDENTIFIER.search(name)]:
            draft[key] = found[0]
    for name in _named(log, r"(.*\b)?safety (mode|status)( mode)?"):
        if "SafetyMode" in log.channels[name].stream.kind or log.find("actual_q_0"):
            draft["stops"] += [{"channel": name, "values": values, "name": why} for why, values in _UR_STOPS.items()]
    if not any(_named(log, r"safety (mode|status)")):
        draft["stops"] += (flag for name in _named(log, "safety status bits") for flag in _stops_in(log.channels[name]))
    draft |= _table(log, matcher) if is_table else _messages(log, matcher, draft)
    return {key: value for key, value in draft.items() if value}


def _flags(log: Log, key: str, pattern: str) -> list[str]:
    """Those whose values are not true or false are among them, so that the import asks which count."""
    found = list(_named(log, pattern + _IS_ON))
    if others := [name for name in _named(log, pattern + r"s?\b.*") if name not in found]:
        log.doubts[key] = f"{', '.join(others[:5])} did not count as {key.replace('_', ' ')}"
    return found


def _stops_in(bits: Channel) -> Iterator[Draft]:
    seen = [] if bits.is_text else np.unique(bits.values[np.isfinite(bits.values)]).astype(int).tolist()
    for why, places in _UR_BITS.items():
        if values := [value for value in seen if any(value >> place & 1 for place in places)]:
            yield {"channel": bits.name, "values": values, "name": why}


def _outcome(log: Log) -> Draft:
    named = [log.channels[name] for name in _named(log, _OUTCOME)]
    own = [each for each in named if re.fullmatch(_OF_THE_WHOLE, _words(each.name))]
    if own and not all(map(is_flag, own)):
        doubt = f"{next(each.name for each in own if not is_flag(each))} is not just true or false"
    elif any(_truths(each) != _truths(own[0]) for each in own[1:]):
        doubt = f"{', '.join(each.name for each in own)} differ"
    elif own or not named:
        return {"channel": own[0].name} if own else {}
    else:
        doubt = f"{', '.join(each.name for each in named[:5])} may be about a part of the run"
    log.doubts["outcome"] = f"No outcome was taken, since {doubt}"
    return {}


def _table(log: Log, matcher: Matcher | None) -> Draft:
    has = log.channels.keys()
    if log.find("actual_q_0"):
        return _rtde(log)
    if "observation.state" in has:
        state, action = log.channels["observation.state"], log.channels.get("action")
        draft: Draft = {"joints": {"position": state.name}}
        if log.format.startswith("LeRobot"):
            draft["time"] = (
                {"channel": "timestamp", "units": "s"} if "timestamp" in has else {"rate": log.facts["rate"]}
            )
        return draft | ({"commands": "action"} if action and action.labels and action.labels == state.labels else {})
    if "observations/qpos" in has:
        parts = {
            key: f"observations/{name}"
            for key, name in (("position", "qpos"), ("velocity", "qvel"), ("effort", "effort"))
        }
        is_same = (
            "action" in has and log.channels["action"].values.shape == log.channels[parts["position"]].values.shape
        )
        return {"joints": {key: name for key, name in parts.items() if name in has}} | (
            {"commands": "action"} if is_same else {}
        )
    if about := log.facts.get("env_args") or log.facts.get("env_info"):
        return _robosuite(log, json.loads(about))
    joints = {
        key: names for key, pattern in _QUANTITIES.items() if (names := _joint_columns(log, key, pattern, matcher))
    }
    widths = {key: sum(len(log.channels[name].columns) for name in names) for key, names in joints.items()}
    return {"joints": {key: names for key, names in joints.items() if widths[key] == widths.get("position")}}


def _rtde(log: Log) -> Draft:
    draft: Draft = {"joints": {"position": "actual_q_*", "units": "rad"}}
    draft["joints"] |= {"velocity": "actual_qd_*"} if log.find("actual_qd_0") else {}
    draft |= {"time": {"channel": "timestamp", "units": "s"}} if log.find("timestamp") else {}
    known = {
        "commands": ("target_q_*", "target_q_*"),
        "tool": ("actual_TCP_pose_*", {"channel": "actual_TCP_pose_*", "rotation": "rotvec"}),
        "wrench": ("actual_TCP_force_*", "actual_TCP_force_*"),
    }
    return draft | {key: part for key, (needed, part) in known.items() if log.find(needed)}


def _robosuite(log: Log, about: dict[str, Any]) -> Draft:
    """robomimic's observations. Without them the joints are somewhere in `states`, which only a mapping can say."""
    has, rate = log.channels.keys(), about.get("env_kwargs", about).get("control_freq")
    draft: Draft = {"time": {"channel": "states[0]", "units": "s"} if "states" in has else {"rate": rate}}
    if "obs/robot0_joint_pos" in has:
        count = log.channels["obs/robot0_joint_pos"].values.shape[1]
        names = [f"robot0_joint{index + 1}" for index in range(count)]
        draft["joints"] = {"position": "obs/robot0_joint_pos", "names": names, "units": "rad"}
        draft["joints"] |= {"velocity": "obs/robot0_joint_vel"} if "obs/robot0_joint_vel" in has else {}
    if {"obs/robot0_eef_pos", "obs/robot0_eef_quat"} <= has:
        draft["tool"] = {"channel": ["obs/robot0_eef_pos", "obs/robot0_eef_quat"], "rotation": "xyzw"}
    return draft


def _joint_columns(log: Log, key: str, quantity: str, matcher: Matcher | None) -> list[str]:
    """Columns named for the robot's joints or, failing that, numbered ones such as q0, joint_1 or speed_j2."""
    names = [name for name, channel in log.channels.items() if not channel.is_text and not _NOT_MEASURED.search(name)]
    optional = "?" * (key == "position")
    if matcher:
        words = {
            name: re.fullmatch(rf"(?:{quantity}) (.+)|(.+?)(?: (?:{quantity})){optional}", _words(bare_name(name)))
            for name in names
        }
        if own := [name for name, found in words.items() if found and matcher.joint(found[1] or found[2])]:
            return own
    either = f"({quantity})"
    for pattern in (
        rf"(joint )?{either}( j| joint)? ?\d+",
        rf"(?!({_OTHER_QUANTITIES}) )(\w+ )?(joint|j) ?\d+( {either}){optional}",
        rf"(.* )?joint ?{either}|{either}",
        rf"(?!.*\b({_NO_JOINTS})\b)\w+( \w+){{0,2}} {either}",
    ):
        own = [name for name in names if any(re.fullmatch(pattern, _words(each)) for each in (name, bare_name(name)))]
        widths = [len(log.channels[name].columns) for name in own]
        if sum(widths) > 1 and (len(own) == 1 or max(widths) == 1):
            return sorted(own, key=natural_order) if r"\d" in pattern else own
    return []


def _messages(log: Log, matcher: Matcher | None, flags: Draft) -> Draft:
    draft, has = {"joints": _joint_topic(log, matcher)}, log.channels.keys()
    by_kind: dict[str, list[str]] = {}
    for stream in (
        each for each in log.streams if "#" not in each.name and each.logged is not None and len(each.logged)
    ):
        by_kind.setdefault(re.split(r"[/.]", stream.kind)[-1], []).append(stream.name)
    more: Draft = {"events": [f"{name}.data" for name in by_kind.get("String", ()) if "description" not in name]}
    if len(wrenches := by_kind.get("WrenchStamped", [])) == 1:
        more["wrench"] = [f"{wrenches[0]}.wrench.force", f"{wrenches[0]}.wrench.torque"]
    if odometry := sorted(by_kind.get("Odometry", []), key=len):
        more["base"] = [f"{odometry[0]}.pose.pose.position", f"{odometry[0]}.pose.pose.orientation"]
    for name in by_kind.get("FrankaState", []) + by_kind.get("FrankaRobotState", []):
        mode = f"{name}.robot_mode"
        flags["stops"] += [{"channel": mode, "values": values, "name": why} for why, values in _FRANKA_STOPS.items()]
        flags["takeovers"] += [{"channel": mode, "values": _FRANKA_GUIDING, "name": "hand guiding"}]
    if "embodied_evals" in log.facts:
        for key, kind in (("stops", "stop"), ("takeovers", "takeover"), ("lost_grips", "drop")):
            flags[key] += [{"channel": "/events.name", "values": [kind]}]
        more["events"] += ["/events.msg"]
        if "/actions.data" in has:
            more["commands"] = {"channel": "/actions.data", "action": log.facts["action"]}
    more["events"] = [name for name in more["events"] if name in has and name not in map(flags.get, _TEXTS)]
    return draft | more


def _joint_topic(log: Log, matcher: Matcher | None) -> Draft:
    """The JointState topic that is not a command. Of several, the one with the robot's joints or the usual name."""
    topics = [
        stream.name
        for stream in log.streams
        if re.search(r"\bJointState$", stream.kind)
        and f"{stream.name}.position" in log.channels
        and not _NOT_MEASURED.search(stream.name)
    ]

    def merit(topic: str) -> tuple[int, bool, bool]:
        names = [name for channel in log.find(f"{topic}.position") for name in channel.labels or ()]
        usual = re.fullmatch(r"(.*/)?joint_states?", topic)
        return (
            sum(bool(matcher and matcher.joint(name)) for name in names),
            bool(usual),
            bool(usual and usual[1] in ("/", None)),
        )

    best = [topic for topic in topics if merit(topic) == max(map(merit, topics))]
    if len(best) > 1:
        log.facts["doubt"] = f"Each of {', '.join(best)} may hold the joints."
        return {}
    if best:
        return {key: f"{best[0]}.{key}" for key in _QUANTITIES if f"{best[0]}.{key}" in log.channels} | {"units": "rad"}
    # One stream a joint: the items of Foxglove's JointStates, or topics such as /joints/elbow.
    for name, channel in log.channels.items():
        if found := re.fullmatch(r"(.*joint(?:s|_states))/[^/.]+\.(position|value|data)", name):
            keys = [key for key in _QUANTITIES if f"{channel.stream.name}.{key}" in log.channels]
            own = {key: f"{found[1]}/*.{key}" for key in keys} or {"position": f"{found[1]}/*.{found[2]}"}
            return own | ({"units": "rad"} if channel.stream.kind == "foxglove.JointStates" else {})
    return {}


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.removesuffix(".data"))
    return " ".join(re.split(r"[\W_]+", plain(spaced))).strip()


def _named(log: Log, pattern: str) -> Iterator[str]:
    return (
        name for name, each in log.channels.items() if len(each.columns) == 1 and re.fullmatch(pattern, _words(name))
    )


def _first(log: Log, pattern: str) -> str | None:
    return min(_named(log, pattern), key=lambda name: len(_words(name).split()), default=None)


def _truths(channel: Channel) -> list[bool]:
    values = [TRUTHS[plain(word)] for word in channel.values] if channel.is_text else channel.values[:, 0].tolist()
    return [bool(value) for value in values if value == value]


def is_flag(channel: Channel) -> bool:
    if channel.fault:
        return False
    if channel.is_text:
        return all(plain(word) in TRUTHS for word in set(channel.values))
    return bool((np.isin(channel.values, (0, 1)) | np.isnan(channel.values)).all())
