"""What a robot made of meshes costs beside a built-in one: the time of a second run, and the memory of 32 trials."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import trimesh
import yaml

SHARED = Path(__file__).resolve().parents[2] / "shared" / "robots"
VENDORS = ("so101/so101_new_calib.xml", "so101/so101_new_calib.urdf", "xarm7/xarm7.xml", "aloha/aloha.xml")


def robots(folder, shared=SHARED):
    """Model files by label. The first is the one whose memory is measured."""
    found = {name: shared / name for name in VENDORS if (shared / name).exists()}
    return found | {"a generated DAE arm": generated_arm(folder)}


def generated_arm(folder):
    """Six links, each a dented sphere of 20,480 faces that both collides and is drawn."""
    parts = ['<link name="link0"/>']
    for index in range(1, 7):
        mesh = trimesh.creation.icosphere(5, 0.03 + 0.001 * index)
        mesh.vertices[::2] *= 0.97
        mesh.vertices[len(mesh.vertices) // 10 :] *= 0.97
        mesh.export(folder / f"link{index}.dae")
        shape = f'<geometry><mesh filename="link{index}.dae"/></geometry>'
        inertia = '<inertia ixx="1e-3" iyy="1e-3" izz="1e-3" ixy="0" ixz="0" iyz="0"/>'
        parts.append(
            f'<link name="link{index}"><inertial><mass value="0.3"/>{inertia}</inertial>'
            f"<visual>{shape}</visual><collision>{shape}</collision></link>"
            f'<joint name="joint{index}" type="revolute"><parent link="link{index - 1}"/><child link="link{index}"/>'
            '<origin xyz="0 0 0.1"/><axis xyz="0 1 0"/><limit lower="-2" upper="2" effort="30" velocity="2"/></joint>'
        )
    (folder / "arm.urdf").write_text(f'<robot name="arm">{"".join(parts)}</robot>')
    return folder / "arm.urdf"


def start(model, out, cases=1):
    """`embodied-evals run` of idle cases, with a cache of its own beside `out`."""
    task = {
        "scene": {"robot": {"model": str(model)}, "objects": {"cube": {"box": [0.03] * 3, "pos": [2, 0, 0.015]}}},
        "control": {"action": "joint_position"},
        "time_limit": 1,
        "goal": "z(cube) > 5",
        "vary": {"cube.mass": {"uniform": [0.1, 0.2]}},
    }
    file = out.with_name(f"task{out.name}.yaml")
    file.write_text(yaml.safe_dump(task))
    words = ["run", file, "--policy", "idle", "--cases", cases, "--out", out]
    environment = os.environ | {"XDG_CACHE_HOME": str(out.with_name("cache"))}
    command = [sys.executable, "-m", "embodied_evals", *map(str, words)]
    return psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def seconds(model, out):
    began = time.perf_counter()
    assert start(model, out).wait() == 0
    return time.perf_counter() - began


def peak_megabytes(model, out):
    """Resident memory, summed over the command and its workers."""
    process, peak = start(model, out, cases=32), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.01)
    assert process.returncode == 0
    return peak / 1e6
