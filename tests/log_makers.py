"""Small logs in each format, written with the formats' own libraries."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from mcap.writer import Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

HOME = np.radians([0, -45, 0, -135, 0, 90, 45])
NAMES = [f"panda_joint{number}" for number in range(1, 8)]
EPOCH = 1_800_000_000


def swing(times, speed=0.5):
    """The Panda turning its first joint at a steady speed: positions, velocities and efforts, each (n, 7)."""
    velocity = np.tile(np.eye(7)[0] * speed, (len(times), 1))
    return HOME + velocity * np.asarray(times)[:, None], velocity, np.full_like(velocity, 2.0)


class Bag:
    """`kind` is ros1, ros2 (a folder), or mcap."""

    def __init__(self, kind="mcap"):
        self.kind, self.messages = kind, []
        self.store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_HUMBLE)
        if kind == "ros1":
            self.define("tf2_msgs/msg/TFMessage", "geometry_msgs/TransformStamped[] transforms")

    def define(self, kind, text):
        self.store.register(get_types_from_msg(text, kind))

    def new(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, time, frame=""):
        stamp = self.new("builtin_interfaces/Time", *divmod(0 if time is None else nanoseconds(time), 10**9))
        return self.new("std_msgs/Header", *[0] * (self.kind == "ros1"), stamp, frame)

    def add(self, topic, time, kind, *fields):
        self.messages.append((nanoseconds(time), topic, self.new(kind, *fields)))

    def joints(
        self, times, values=None, names=NAMES, arrivals=None, stamped=True, shuffle=False, topic="/joint_states"
    ):
        rng = np.random.default_rng(0)
        for time, arrival, *row in zip(
            times, times if arrivals is None else arrivals, *(values or swing(times)), strict=True
        ):
            order = rng.permutation(len(names)) if shuffle else np.arange(len(names))
            fields = [each[order] if len(each) else each for each in row]
            header = self.header(time if stamped else None)
            self.add(topic, arrival, "sensor_msgs/JointState", header, [names[i] for i in order], *fields)
        return self

    def transform(self, time, parent, child, pos, xyzw=(0, 0, 0, 1), topic="/tf"):
        pose = self.new(
            "geometry_msgs/Transform",
            self.new("geometry_msgs/Vector3", *pos),
            self.new("geometry_msgs/Quaternion", *xyzw),
        )
        self.add(
            topic,
            time,
            "tf2_msgs/TFMessage",
            [self.new("geometry_msgs/TransformStamped", self.header(time, parent), child, pose)],
        )

    def save(self, name):
        path, messages, opened = Path(name), sorted(self.messages, key=lambda each: each[0]), {}
        path.parent.mkdir(exist_ok=True)
        if self.kind == "mcap":
            return write_mcap(path, [(time, topic, *self._as_cdr(message)) for time, topic, message in messages])
        with rosbag1.Writer(path) if self.kind == "ros1" else rosbag2.Writer(path, version=9) as writer:
            encode = self.store.serialize_ros1 if self.kind == "ros1" else self.store.serialize_cdr
            for time, topic, message in messages:
                if topic not in opened:
                    opened[topic] = writer.add_connection(topic, message.__msgtype__, typestore=self.store)
                writer.write(opened[topic], time, encode(message, message.__msgtype__))
        return path

    def _as_cdr(self, message):
        kind = message.__msgtype__
        schema = kind, "ros2msg", lambda: self.store.generate_msgdef(kind, ros_version=2)[0].encode()
        return schema, "cdr", bytes(self.store.serialize_cdr(message, kind))


def nanoseconds(time):
    return EPOCH * 10**9 + round(time * 1e9)


def write_mcap(path, messages):
    """Each message is (nanoseconds, topic, (schema's name, encoding, a function that gives it), encoding, bytes)."""
    with Path(path).open("wb") as file:
        writer, channels = Writer(file, chunk_size=8192), {}
        writer.start()
        for time, topic, (name, language, make), encoding, data in messages:
            if topic not in channels:
                channels[topic] = writer.register_channel(
                    topic, encoding, writer.register_schema(name, language, make())
                )
            writer.add_message(channels[topic], time, data, time)
        writer.finish()
    return Path(path)


def table(times, **columns):
    position, velocity, effort = swing(times)
    parts = {
        suffix: dict(zip((name + suffix for name in NAMES), values.T, strict=True))
        for suffix, values in (("", position), ("_vel", velocity), ("_effort", effort))
    }
    return pd.DataFrame({"time": times, **parts[""], **parts["_vel"], **parts["_effort"], **columns})


def lerobot(folder, states, version="v3.0"):
    """`states` has one array, shape (n, 6), for each episode."""
    names = [
        f"{joint}.pos"
        for joint in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
    ]
    data, meta = Path(folder, "data/chunk-000"), Path(folder, "meta")
    data.mkdir(parents=True)
    meta.mkdir()
    features = {key: {"dtype": "float32", "shape": [6], "names": names} for key in ("observation.state", "action")}
    (meta / "info.json").write_text(json.dumps({"codebase_version": version, "fps": 30, "features": features}))
    frames = [
        pd.DataFrame(
            {
                "observation.state": list(own),
                "action": list(own),
                "timestamp": np.arange(len(own)) / 30,
                "episode_index": index,
                "task_index": 0,
            }
        )
        for index, own in enumerate(states)
    ]
    if version == "v3.0":
        pd.concat(frames).to_parquet(data / "file-000.parquet", index=False)
        pd.DataFrame({"task_index": [0]}, index=["Push it"]).to_parquet(meta / "tasks.parquet")
    else:
        for index, frame in enumerate(frames):
            frame.to_parquet(data / f"episode_{index:06d}.parquet")
        (meta / "tasks.jsonl").write_text('{"task_index": 0, "task": "Push it"}\n')
    return Path(folder)
