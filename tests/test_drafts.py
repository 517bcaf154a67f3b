"""`init --robot`: what it finds in robots of known measures, and that the tasks it writes are passed."""

import os
import re
from pathlib import Path

import made_robots
import mujoco
import numpy as np
import pytest
import yaml
from helpers import SHARED, command, needs_gl, run, write
from PIL import Image

import embodied_evals as ee
from embodied_evals.drafting import picture
from embodied_evals.drafting.robots import ModelFile, RobotDraft


def drafted(text, hand=None, name="robot.xml"):
    gripper = ModelFile.named(write("hand.xml", hand), {}) if hand else None
    return RobotDraft(ModelFile.named(write(name, text), {}), gripper)


def keys(draft):
    return yaml.safe_load(draft.page(Path()).text())


def tool_frame(draft, body):
    """The tool's origin and axes, seen from a link."""
    robot = draft.mockup
    robot.pose(robot.start)
    site, link = robot.data.site(robot.stage.layout.robots[0].tool.site), robot.data.body(body)
    axes = link.xmat.reshape(3, 3)
    return (site.xpos - link.xpos) @ axes, axes.T @ site.xmat.reshape(3, 3)


def passes(experiment):
    return sum(bool(verdict.passed) for verdict in experiment.verdicts)


def test_the_tool_is_between_the_pads_and_the_home_points_it_down():
    draft = drafted(made_robots.gripping_arm())
    found, (pos, axes) = keys(draft), tool_frame(draft, "plate")
    assert (found["gripper"]["closed"], found["gripper"]["open"]) == ([0.04, 0.04], [0, 0])
    assert sorted(found["gripper"]["fingers"]) == [["index"], ["thumb"]] and draft.gap == pytest.approx(0.08)
    assert pos == pytest.approx([0.09, 0, 0], abs=1e-3)
    assert axes[:, 2] == pytest.approx([1, 0, 0], abs=1e-3) and abs(axes[2, 1]) == pytest.approx(1)
    assert found["max_speed"] == "none" and not {"max_torque", "gains"} & found.keys()

    model = mujoco.MjModel.from_xml_path("robot.xml")
    data = mujoco.MjData(model)
    data.qpos[:6] = found["home"]
    mujoco.mj_forward(model, data)
    assert data.body("plate").xmat[6] < -0.999 and data.body("thumb").xpos[2] > 0.1 and data.ncon == 0
    assert (np.abs(data.qpos[:6]) < 0.93 * np.abs(model.jnt_range[:6]).min(1)).all()


def test_a_gripper_is_mounted_with_its_fingers_out_of_the_flange():
    draft = drafted(made_robots.bare_arm(), made_robots.four_bar_gripper())
    found, (pos, axes) = keys(draft), tool_frame(draft, "plate")
    assert found["gripper"]["joints"] == ["hand_crank_a", "hand_crank_b"] and found["gripper"]["open"] == [0, 0]
    assert draft.gap == pytest.approx(0.086, abs=0.002) and axes[:, 2] == pytest.approx([1, 0, 0], abs=1e-3)
    # The flange, the palm, a crank half way and a pad, less the pad's own depth.
    assert pos == pytest.approx([0.02 + 0.04 + 0.06 * np.cos(0.4) + 0.05 - 0.008, 0, 0], abs=0.004)


def test_adhesion_is_suction_with_the_tool_on_the_cups_face():
    draft = drafted(made_robots.suction_arm())
    assert keys(draft)["suction"] == {"links": ["cup"], "force": 15}
    assert tool_frame(draft, "plate")[0] == pytest.approx([0.06, 0, 0], abs=1e-4)


def test_two_arms_in_a_file_get_a_name_and_a_gripper_each():
    found = keys(drafted(made_robots.two_arms()))
    assert {name: arm["gripper"]["joints"] for name, arm in found["arms"].items()} == {
        side: [f"{side}_thumb", f"{side}_index"] for side in ("left", "right")
    }
    assert len(found["home"]) == 12


def test_a_draft_passes_its_task_from_any_folder_and_overwrites_nothing(monkeypatch):
    def no_gl(*_, **__):
        raise ee.InputError("cameras and videos need OpenGL.")

    monkeypatch.setattr(picture, "Painter", no_gl)
    project = ee.init("work", robot=write("cart.urdf", made_robots.cart()))
    found = yaml.safe_load(project[0].read_text())
    assert (found["wheels"], found["floating"]) == ({"radius": 0.04, "track": 0.2}, True)
    assert found["model"] == "../../../cart.urdf" and "max_speed" not in found
    assert passes(project.experiment) == 5 and project.notes == ["There is no picture: cameras and videos need OpenGL."]
    with pytest.raises(ee.InputError, match="nothing is overwritten"):
        ee.init("work", robot="cart.urdf")
    os.chdir("work/scenes")
    assert run("../tasks/cart-drive.yaml", "idle").verdicts[0].success is False


def test_what_cannot_be_drafted_is_refused_and_nothing_is_written():
    write("arm.xml", made_robots.gripping_arm())
    bench = '<body name="bench"><geom type="box" size="1 1 0.1" pos="0 0 -0.1"/></body>'
    write("scene.xml", f'<mujoco><include file="arm.xml"/><worldbody>{bench}</worldbody></mujoco>')
    write("hand.xml", made_robots.four_bar_gripper())
    for options, message in (
        ({"robot": "scene.xml"}, "whole scene, with bench.*such as arm.xml"),
        ({"robot": "arm.xml", "gripper": "hand.xml"}, "has no gripper yet"),
        ({"robot": "arms.xml"}, "not a file that exists"),
        ({"gripper": "hand.xml"}, "go with --robot"),
    ):
        with pytest.raises(ee.InputError, match=message):
            ee.init("work", **options)
    assert not Path("work").exists()


@pytest.mark.slow
@needs_gl
def test_the_command_draws_the_tool_and_its_next_command_passes():
    write("ur5e.xml", made_robots.bare_arm())
    write("hand.xml", made_robots.four_bar_gripper())
    told = command("init", "a", "--robot", "ur5e.xml", "--gripper", "hand.xml")
    words = re.search(r"Next: embodied-evals (.*?expert)", told, re.S)[1].split()
    assert command(*words, "--cases", 10, "--seed", 7, "--workers", 1, "--json")["not_passed"] == 0
    assert "cube-to-tray" in words[1]

    bare = command("init", "a", "--robot", "ur5e.xml", "--json")
    assert bare["task"] == "a/tasks/my-ur5e-reach.yaml" and bare["run"]["not_passed"] == 0
    pixels = np.array(Image.open("a/scenes/robots/my-ur5e.png")).reshape(-1, 3)
    assert all((pixels == color).all(1).sum() > 100 for color in ((224, 32, 32), (16, 160, 48), (32, 80, 240)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "file", "kind"),
    [
        (made_robots.dog, "dog.urdf", "stand"),
        (made_robots.suction_arm, "cup.xml", "cube-to-tray"),
        (made_robots.two_arms, "pair.xml", "cube-to-tray"),
    ],
)
def test_each_kind_of_robot_gets_a_task_that_it_passes_and_idle_fails(make, file, kind):
    project = ee.init(robot=write(file, make()))
    assert project.task.stem == f"{Path(file).stem}-{kind}"
    assert passes(project.experiment) == len(project.experiment.verdicts)
    assert run(project.task, "idle").verdicts[0].success is False


@pytest.mark.slow
def test_gains_are_drafted_only_for_servos_that_cannot_follow():
    soft = made_robots.gripping_arm().replace(made_robots.SERVO, 'kp="60" kv="6" forcerange="-120 120"')
    project = ee.init(robot=write("soft.xml", soft.replace('damping="1"', 'damping="1" frictionloss="1.5"')))
    assert project.task.stem == "soft-cube-to-tray" and passes(project.experiment) == 5
    assert re.search(r"did not pass the drafted task.*\ngains: ", project[0].read_text(), re.S)


@pytest.mark.slow
def test_a_xacro_file_is_drafted_with_its_arguments():
    text = made_robots.cart().replace('radius="0.04"', 'radius="$(arg wheel)"')
    write("cart.xacro", text.replace("<robot ", '<robot xmlns:xacro="http://www.ros.org/wiki/xacro" '))
    told = command("init", "--robot", "cart.xacro", "--argument", "wheel=0.045", "--json")
    found = yaml.safe_load(Path(told["files"][0]).read_text())
    assert (found["arguments"], found["wheels"]["radius"]) == ({"wheel": 0.045}, 0.045)


@pytest.mark.slow
@pytest.mark.shared("robots")
@pytest.mark.parametrize("file", ["xarm7/xarm7.xml", "aloha/aloha.xml", "ur5e/ur5e.xml"])
def test_the_expert_moves_the_cube_with_makers_robots_as_drafted(file):
    hand = write("hand.xml", made_robots.four_bar_gripper()) if "ur5e" in file else None
    project = ee.init(robot=SHARED / "robots" / file, gripper=hand)
    assert project.task.stem.endswith("cube-to-tray") and "gains" not in yaml.safe_load(project[0].read_text())
    assert passes(run(project.task, "expert", cases=10, seed=11)) >= 9
