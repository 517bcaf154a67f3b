"""Small URDFs, and model files read as a task reads them."""

from helpers import task_file

import embodied_evals as ee
from embodied_evals.errors import Place
from embodied_evals.scene.model_files import read_model

LIMIT = '<limit lower="-1" upper="1" effort="10" velocity="2"/>'
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def inertial(mass=1, moments=(0.01, 0.01, 0.01), origin=""):
    inertia = '<inertia ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"/>'.format(*moments)
    return f'<inertial><origin {origin}/><mass value="{mass}"/>{inertia}</inertial>'


def shape(form='<box size="0.1 0.2 0.3"/>', tag="collision", attributes=""):
    return f"<{tag} {attributes}><geometry>{form}</geometry></{tag}>"


def link(name, content=None):
    return f'<link name="{name}">{inertial() if content is None else content}</link>'


def joint(name, parent, child, content=LIMIT, kind="revolute"):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{content}</joint>'


def urdf(*lines):
    """The first of `lines` is on line 2."""
    return "\n".join(['<robot name="arm">', *lines, "</robot>"])


def arm(*more, boom=None, swing=LIMIT, kind="revolute"):
    """The base is on line 2, the boom on line 3 and the joint between them on line 4."""
    return urdf(link("base", ""), link("boom", boom), joint("swing", "base", "boom", swing, kind), *more)


def robot_task(path, **keys):
    return ee.load_task(task_file(robot={"model": str(path), **keys}))


def read_robot(path, **keys):
    task = robot_task(path, **keys)
    return read_model(task, task.scene.robot.model, Place("test.yaml"), with_looks=True)
