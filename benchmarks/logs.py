"""The figures for importing logs:  python benchmarks/logs.py [--hours 10]"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from run import Bench, show, timed

import embodied_evals as ee

RATE, KIND, IMAGE = 500, "sensor_msgs/msg/JointState", "sensor_msgs/msg/Image"
NAMES = [f"panda_joint{number}" for number in range(1, 8)]
HOME = np.radians([0, -45, 0, -135, 0, 90, 45])
PEAK = """
import sys, embodied_evals as ee
ee.import_logs(sys.argv[1], out=sys.argv[2], robot="panda", safety="panda-limits", workers=1)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def states(seconds):
    """A noisy swing of all joints, a minute at a time: times, positions, velocities and efforts."""
    rng = np.random.default_rng(0)
    for start in range(0, seconds, 60):
        times = start + np.arange(RATE * min(60, seconds - start)) / RATE
        phase = times[:, None] * np.linspace(0.5, 1.1, 7)
        noise = rng.normal(0, 1e-5, (3, *phase.shape))
        yield times, HOME + 0.3 * np.sin(phase) + noise[0], 0.2 * np.cos(phase) + noise[1], np.sin(phase) + noise[2]


def messages(store, seconds, pictures):
    """Nanoseconds, topic, type and message. With `pictures`, 25 of a megabyte each a second."""
    types, pixels = store.types, np.random.default_rng(0).integers(0, 255, 10**6, np.uint8)
    sequence = [0] * ("seq" in types["std_msgs/msg/Header"].__dataclass_fields__)
    for batch in states(seconds):
        for index, (time, *values) in enumerate(zip(*batch, strict=True)):
            stamp = 18 * 10**17 + round(time * 1e9)
            header = types["std_msgs/msg/Header"](
                *sequence, types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9)), ""
            )
            yield stamp, "/joint_states", KIND, types[KIND](header, NAMES, *values)
            if pictures and index % 20 == 0:
                yield stamp, "/camera", IMAGE, types[IMAGE](header, 1000, 1000, "mono8", 0, 1000, pixels)


def write_log(path, seconds, pictures=False):
    store, opened = get_typestore(Stores.ROS1_NOETIC if path.suffix == ".bag" else Stores.ROS2_HUMBLE), {}
    if path.suffix == ".mcap":
        with path.open("wb") as file:
            (writer := Writer(file, compression=CompressionType.NONE)).start("ros2")
            for stamp, topic, kind, message in messages(store, seconds, pictures):
                if topic not in opened:
                    schema = writer.register_schema(
                        kind, "ros2msg", store.generate_msgdef(kind, ros_version=2)[0].encode()
                    )
                    opened[topic] = writer.register_channel(topic, "cdr", schema)
                writer.add_message(opened[topic], stamp, bytes(store.serialize_cdr(message, kind)), stamp)
            writer.finish()
        return path
    with rosbag1.Writer(path) if path.suffix == ".bag" else rosbag2.Writer(path, version=9) as writer:
        encode = store.serialize_ros1 if path.suffix == ".bag" else store.serialize_cdr
        for stamp, topic, kind, message in messages(store, seconds, pictures):
            if topic not in opened:
                opened[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(opened[topic], stamp, encode(message, kind))
    return path


def decode(path):
    if path.suffix == ".mcap":
        store = get_typestore(Stores.ROS2_HUMBLE)
        with path.open("rb") as file:
            for schema, _, message in make_reader(file).iter_messages(log_time_order=False):
                store.deserialize_cdr(message.data, schema.name)
    elif path.suffix == ".csv":
        pd.read_csv(path)
    elif path.suffix == ".parquet":
        pd.read_parquet(path)
    else:
        with AnyReader([path]) as reader:
            for connection, _, data in reader.messages():
                reader.deserialize(data, connection.msgtype)


def against_decoding(bench):
    columns = ["time", *(name + suffix for suffix in ("", "_vel", "_effort") for name in NAMES)]
    frame = pd.DataFrame(np.vstack([np.column_stack(batch) for batch in states(600)]), columns=columns)
    frame.to_csv(bench.folder / "a.csv", index=False)
    frame.to_parquet(bench.folder / "a.parquet")
    for name in ("a.bag", "ros2", "a.mcap", "a.csv", "a.parquet"):
        path = bench.folder / name if (bench.folder / name).exists() else write_log(bench.folder / name, 600)

        def importing(path=path, **options):
            return timed(lambda: ee.import_logs(path, out=bench.out(), units="rad", workers=1, **options))

        theirs, ours, graded = bench.best(
            lambda path=path: timed(lambda: decode(path)),
            importing,
            lambda f=importing: f(robot="panda", safety="panda-limits"),
        )
        note = f"{ours:.2f} / {theirs:.2f} s; with panda-limits {graded / theirs:.2f}"
        show(f"importing {name} / its library's decoding", ours / theirs, "x", "<= 1.3", note)


def peak(bench, path):
    """Seconds and megabytes of a whole import, in a process of its own."""
    words, output = [sys.executable, "-c", PEAK, path, bench.out()], []
    seconds = timed(lambda: output.append(subprocess.run(words, check=True, capture_output=True).stdout))
    path.unlink()
    return seconds, int(output[0]) / 1000


def sizes(bench, hours):
    for name in ("pictures.bag", "pictures.mcap"):
        seconds, megabytes = peak(bench, write_log(bench.folder / name, 80, pictures=True))
        show(f"memory for 2 GB of {name}", megabytes, "MB", "<= 500", f"{seconds:.1f} s")
    for length in (hours / 10, hours):
        seconds, megabytes = peak(bench, write_log(bench.folder / "long.mcap", round(3600 * length)))
        show(f"importing {length:g} h at {RATE} Hz, for each hour", seconds / length, "s", "", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=10.0, help="of the longest log; 0 leaves the large ones out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        against_decoding(bench := Bench(Path(folder, "logs"), 1, 2))
        if arguments.hours:
            sizes(bench, arguments.hours)
