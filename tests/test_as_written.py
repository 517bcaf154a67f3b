"""An MJCF behaves as in plain MuJoCo, and its settings stay its own."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from helpers import SHARED, TABLE, run, task_file, trial, write
from plain_mujoco import CLOTH, departure, generated

import embodied_evals as ee
from embodied_evals.scene.world import Stage

pytestmark = pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'")

STORED_TO = 2e-6
"""States at every physics step are stored to a millionth."""
PACKAGED = [
    *sorted(Path(gymnasium.__file__).with_name("envs").glob("mujoco/assets/*.xml")),
    Path(mujoco.__file__).with_name("testdata") / "model.xml",
]
SHARED_MODELS = """aloha/aloha aloha/scene g1/scene_mjx_feetonly_flat_terrain g1/scene_mjx_feetonly_rough_terrain
go1/go1_mjx_fullcollisions go1/scene iiwa14/iiwa14 iiwa14/scene leap/leap_rh_mjx leap/scene_mjx_cube so101/scene
so101/so101_new_calib ur5e/ur5e xarm7/hand xarm7/scene xarm7/xarm7 xarm7/xarm7_nohand""".split()  # noqa: SIM905

CART = """<mujoco>{head}<worldbody>{world}
  <body name="cart" pos="0 0 0.2"><joint name="rail" type="slide" axis="1 0 0"/>
    <geom name="hull" size="0.05" mass="1" {shape}/>{parts}</body>
  </worldbody>{tail}<actuator>{actuators}</actuator></mujoco>"""
SERVO = '<position joint="rail" kp="200" kv="30"/>'
WALL = {"box": [0.2, 2, 1], "pos": [0.5, 0, 0.5], "fixed": True}
CUBE = {"box": [0.04] * 3, "pos": [0.6, 0.3, 0.2]}


def cart(objects=None, mode="joint_position", robot=None, floor=None, settings=None, **parts):
    text = CART.format(**dict.fromkeys(["head", "world", "shape", "parts", "tail"], "") | {"actuators": SERVO} | parts)
    own = {"control": {"action": mode}, "goal": "x(cart) > 9"} | (settings or {})
    return task_file(objects, robot={"model": str(write("cart.xml", text)), **(robot or {})}, floor=floor, **own)


def notes(task):
    return " ".join(run(task).manifest["notes"])


@pytest.mark.parametrize(("mode", "seeds"), [("actuator", 16), ("joint_position", 4), ("joint_torque", 4)])
def test_generated_models_move_as_in_plain_mujoco(mode, seeds):
    for seed in range(seeds):
        apart, moved = departure(write("model.xml", generated(seed, mode)), mode, seed=seed)
        assert apart < STORED_TO < moved / 100, seed


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["actuator", "joint_position", "joint_torque"])
def test_many_more_generated_models_do(mode):
    for seed in range(16, 60):
        assert departure(write("model.xml", generated(seed, mode)), mode, seed=seed)[0] < STORED_TO, seed


@pytest.mark.slow
@pytest.mark.parametrize("file", PACKAGED, ids=lambda file: file.stem)
def test_packaged_models_move_as_in_plain_mujoco(file):
    apart, moved = departure(file)
    assert apart < STORED_TO < moved / 100


@pytest.mark.slow
@pytest.mark.shared("robots")
@pytest.mark.parametrize("name", SHARED_MODELS)
def test_vendors_models_move_as_in_plain_mujoco(name):
    apart, moved = departure(SHARED / "robots" / f"{name}.xml")
    # Contacts with a height field come in another order, and are added up with other rounding.
    assert apart < (5e-5 if "rough" in name else STORED_TO) < moved / 100


def test_a_servo_stops_at_the_end_of_its_control_range(engine):
    task = cart(actuators='<position joint="rail" gear="-2" kp="50" kv="8" ctrlrange="-0.8 0.2"/>')
    for target, end in ((1, 0.4), (-1, -0.1)):
        _, episode = trial(task, lambda obs, target=target: [target], engine=engine)
        assert episode["robot/joint_pos"][-1, 0] == pytest.approx(end, abs=0.005)


@pytest.mark.parametrize("mode", ["joint_torque", "joint_position"])
def test_lopsided_motors_on_one_joint_add_up(engine, mode):
    motors = '<motor joint="rail" ctrlrange="0 1" gear="3"/><motor joint="rail" ctrlrange="-1 0.5" gear="-1"/>'
    limits = {"safety": {"limits": "within_limits(robot)"}, "control": {"action": mode, "interpolate": False}}
    task = cart(actuators=motors, robot={"max_speed": "none"}, settings=limits)
    for push, force in ((500, 4.0), (-500, -0.5)):
        verdict, episode = trial(task, lambda obs, push=push: [push], engine=engine)
        assert episode.dense.joint_torque[0, 1:] == pytest.approx(force)
        assert verdict.safe is False


def test_a_motor_that_two_joints_share_gives_each_its_part():
    rider = '<body><joint name="top" type="slide" axis="0 1 0"/><geom size="0.01" mass="1"/></body>'
    belt = '<tendon><fixed name="belt"><joint joint="rail" coef="1"/><joint joint="top" coef="-0.5"/></fixed></tendon>'
    task = cart(mode="joint_torque", parts=rider, tail=belt, actuators='<motor tendon="belt" ctrlrange="-2 2"/>')
    torques = trial(task, lambda obs: [9, 9])[1].dense.joint_torque[:, -1]
    assert torques[0] == pytest.approx(-2 * torques[1]) and torques[0] > 1
    with pytest.raises(ee.InputError, match="which several joints share"):
        run(cart(parts=rider, tail=belt, actuators='<position tendon="belt" kp="9"/>'), engine="pybullet")


def test_a_velocity_actuator_keeps_its_gain_and_its_range(engine):
    task = cart(mode="joint_velocity", actuators='<velocity joint="rail" kv="1" ctrlrange="-1 2"/>')
    speed = trial(task, lambda obs: [9], engine=engine)[1]["robot/joint_vel"][-1, 0]
    assert speed == pytest.approx(2 * (1 - np.exp(-1)), rel=0.01)


def test_a_thruster_makes_actuator_the_default_and_joint_modes_an_error():
    drone = """<mujoco><worldbody><body name="drone"><freejoint/><geom size=".1" mass="1"/><site name="rotor"/></body>
        </worldbody><actuator><motor name="lift" site="rotor" gear="0 0 1 0 0 0" ctrlrange="0 30"/></actuator>
        <keyframe><key name="home" ctrl="9.81"/></keyframe></mujoco>"""
    settings = {"robot": str(write("drone.xml", drone)), "goal": "z(drone) > 0.9", "hold": 0}
    assert trial(task_file(**settings))[1]["robot/base_pos"][-1] == pytest.approx([0, 0, 0])
    verdict, episode = trial(task_file(**settings), lambda obs: [11.81 + 0 * obs["qpos"][2]])
    assert verdict.success and episode["robot/base_pos"][-1, 2] == pytest.approx(1, abs=0.01)
    assert ee.verify(run(task_file(**settings), "random"))[0].identical
    with pytest.raises(ee.InputError, match=r"cannot say what to give the actuator 'lift'"):
        run(task_file(**settings, control={"action": "joint_position"}))


def test_gravity_compensation_leaves_a_passive_link_its_weight(engine):
    pole = '<body name="pole"><joint name="swing" axis="0 1 0"/><geom size="0.01" pos="0.1 0 0" mass="0.1"/></body>'
    task = cart(parts=pole, actuators='<motor joint="rail"/>', settings={"goal": "eventually(joint(swing) > 1.5)"})
    assert trial(task, engine=engine)[0].goal.passed is not False


@pytest.mark.parametrize(
    "head",
    [
        '<compiler settotalmass="50" inertiagrouprange="0 0"/>',
        '<compiler boundmass="3" boundinertia="1" fusestatic="true" discardvisual="true"/>',
        '<default><geom gap="0.1" solmix="9" friction="1 1 1" fluidshape="ellipsoid"/><joint damping="9"/></default>',
        '<option gravity="0 0 0"/>',
        '<option><flag gravity="disable" contact="disable"/></option>',
        '<option><flag constraint="disable"/></option>',
    ],
)
def test_a_robots_settings_do_not_reach_the_tasks_objects(head):
    def path(head):
        episode = trial(cart({"table": TABLE, "cube": CUBE | {"rpy": [0.3, 0, 0]}}, head=head))[1]
        return episode["objects/cube/pos"]

    assert path(head) == pytest.approx(path(""), abs=1e-5)


def test_a_weightless_robot_stays_weightless_beside_objects(engine):
    lift = '<body name="lift"><joint name="up" type="slide"/><geom size="0.01" mass="1"/></body>'
    task = cart({"cube": CUBE}, head='<option gravity="0 0 0"/>', parts=lift)
    assert trial(task, engine=engine)[1]["other/qpos"][-1, 0] == pytest.approx(0, abs=1e-3)


def test_an_option_that_cannot_be_kept_from_the_objects_is_refused():
    with pytest.raises(ee.InputError, match="sets gravity and viscosity"):
        run(cart({"cube": CUBE}, head='<option gravity="0 0 -2" viscosity="0.5"/>'))


def test_our_options_do_not_reach_a_users_scene():
    option = Stage(ee.load_task(cart({"cube": CUBE}, world='<geom type="plane" size="1 1 1"/>'))).model.opt
    plain = mujoco.MjOption()
    assert [getattr(option, key) == getattr(plain, key) for key in ("integrator", "cone", "fricmix")] == [True] * 3


@pytest.mark.parametrize(
    "parts",
    [
        {"shape": 'contype="0" conaffinity="0"'},
        {"shape": 'contype="4" conaffinity="2"'},
        {"head": '<option><flag contact="disable"/></option>'},
    ],
)
def test_the_tasks_objects_collide_with_the_robot_whatever_its_filters(engine, parts):
    task = cart({"wall": WALL}, settings={"safety": {"clear": "never(touching(robot, wall))"}}, **parts)
    verdict, episode = trial(task, lambda obs: [obs["time"]], engine=engine)
    assert verdict.safe is False and episode["robot/joint_pos"][-1, 0] == pytest.approx(0.35, abs=0.02)


def test_a_link_that_is_only_for_show_can_be_left_intangible():
    beam = '<body name="beam"><geom size="0.01" pos="0.5 0 0" contype="0" conaffinity="0"/></body>'
    assert "gives beam no shape that collides" in notes(cart({"wall": WALL}, parts=beam))
    assert "overlap" in trial(cart({"wall": WALL}, parts=beam))[0].invalid
    assert not trial(cart({"wall": WALL}, parts=beam, robot={"intangible": "beam"}))[0].invalid


def test_a_lid_rests_on_its_own_box(engine):
    box = """<mujoco><worldbody><body name="box"><geom type="box" size=".1 .1 .05"/>
        <body name="lid" pos="0 0 .1"><joint name="drop" type="slide"/><geom type="box" size=".1 .1 .01"/></body>
        </body></worldbody></mujoco>"""
    chest = {"model": str(write("chest.xml", box)), "pos": [2, 0, 0], "fixed": True}
    assert trial(cart({"chest": chest}), engine=engine)[1]["objects/chest_lid/pos"][-1, 2] == pytest.approx(
        0.06, abs=2e-3
    )


def test_each_case_of_a_batch_has_its_own_mocap_pose():
    wall = '<body name="wall" mocap="true" pos="1 0 0"><geom type="box" size="0.05 1 1"/></body>'
    settings = {"vary": {"wall.x": {"grid": [0.3, 2.0, 0.6]}}, "time_limit": 2}
    experiment = run(cart(world=wall, settings=settings), lambda obs: [min(1, obs["time"])], cases=3)
    ends = {
        each.trial.case.values["wall.x"]: experiment.episode(each)["robot/joint_pos"][-1, 0]
        for each in experiment.verdicts
    }
    assert ends == pytest.approx({0.3: 0.2, 0.6: 0.5, 2.0: 1.0}, abs=0.03)


def test_a_robot_that_hits_a_cloth_has_that_contact_recorded():
    world = '<geom name="ground" type="plane" size="1 1 1" pos="0 0 0.18"/>' + CLOTH.replace(".5 0 .006", ".3 0 .186")
    rules = {"clear": "never(touching(robot, cloth))", "weight": "force(cloth, ground) < 99"}
    task = cart(world=world, shape='pos="0 0 0.032"', settings={"safety": rules})
    assert trial(task)[0].rules["clear"].passed
    task = cart(world=world.replace("0 0 0.18", "0 0 0.149").replace(".186", ".155"), settings={"safety": rules})
    assert trial(task, lambda obs: [obs["time"] / 2])[0].rules["clear"].passed is False


def test_a_model_without_shapes_runs(engine):
    text = CART.replace(
        '<geom name="hull" size="0.05" mass="1" {shape}/>', '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
    )
    model = write("bare.xml", text.format(head="", world="", parts="", tail="", actuators=SERVO))
    assert trial(task_file(robot=str(model), goal="joint(rail) > 0.4"), lambda obs: [0.5], engine=engine)[0].success
