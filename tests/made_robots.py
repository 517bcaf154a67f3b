"""Small robots whose measures are known, as MJCF and URDF text."""

SERVO = 'kp="2000" kv="100" forcerange="-120 120"'
JOINTS = ("pan", "lift", "elbow", "roll", "pitch", "twist")


def arm_body(name="", hand="", place="", twist=3.0):
    """Six joints and 0.68 m of reach. At zero it is bent, and its flange points forward along its link's x axis."""
    return f"""
    <body name="{name}base" {place}><geom type="cylinder" size="0.06 0.04" pos="0 0 0.04"/>
     <body name="{name}turret" pos="0 0 0.14"><joint name="{name}pan" axis="0 0 1"/><geom size="0.04"/>
      <body name="{name}upper"><joint name="{name}lift" range="-1.8 1.8"/>
       <geom type="capsule" size="0.025" fromto="0 0 0.04 0 0 0.3"/>
       <body name="{name}fore" pos="0 0 0.3"><joint name="{name}elbow" range="-1.5 1.4"/>
        <geom type="capsule" size="0.02" fromto="0 0 0 0.15 0 0"/>
        <body name="{name}sleeve" pos="0.2 0 0"><joint name="{name}roll" axis="1 0 0"/><geom size="0.02"/>
         <body name="{name}wrist" pos="0.1 0 0"><joint name="{name}pitch" range="-2.2 2.2"/><geom size="0.025"/>
          <body name="{name}plate" pos="0.06 0 0"><joint name="{name}twist" axis="1 0 0" range="{-twist} {twist}"/>
           <geom type="cylinder" size="0.03" fromto="0 0 0 0.02 0 0"/>{hand}
    </body></body></body></body></body></body></body>"""


def mjcf(bodies, actuators, rest=""):
    return f"""<mujoco><compiler angle="radian"/><option integrator="implicitfast"/>
    <default><joint axis="0 1 0" range="-3 3" armature="0.2" damping="1"/></default>
    <worldbody>{bodies}</worldbody><actuator>{actuators}</actuator>{rest}</mujoco>"""


def arm_servos(name=""):
    return "".join(f'<position joint="{name}{joint}" {SERVO}/>' for joint in JOINTS)


def sliding_fingers(name="", stroke=0.04):
    """They close along the plate's z axis, reach to x = 0.1, and are open at 0."""
    return "".join(
        f"""<body name="{name}{side}" pos="0.06 0 {sign * (stroke + 0.005)}">
        <joint name="{name}{side}" type="slide" axis="0 0 {-sign}" range="0 {stroke}" damping="20"/>
        <geom type="box" size="0.04 0.01 0.005" solref="0.005 1"/></body>"""
        for side, sign in (("thumb", 1), ("index", -1))
    )


def finger_servos(name=""):
    return "".join(f'<position joint="{name}{side}" kp="800"/>' for side in ("thumb", "index"))


def bare_arm():
    return mjcf(arm_body(), arm_servos())


def gripping_arm(twist=3.0, stroke=0.04):
    return mjcf(arm_body(hand=sliding_fingers(stroke=stroke), twist=twist), arm_servos() + finger_servos())


def suction_arm():
    """The cup's face is at x = 0.06 of the plate."""
    shape = '<geom type="cylinder" size="0.012" fromto="0 0 0 0.02 0 0" gap="0.002"/>'
    cup = f'<body name="cup" pos="0.04 0 0">{shape}</body>'
    return mjcf(arm_body(hand=cup), arm_servos() + '<adhesion body="cup" gain="15" ctrlrange="0 1"/>')


def two_arms():
    """Side by side, 0.7 m apart."""
    places = {"left_": 'pos="0 0.35 0"', "right_": 'pos="0 -0.35 0"'}
    bodies = "".join(arm_body(name, sliding_fingers(name), place) for name, place in places.items())
    return mjcf(bodies, "".join(arm_servos(name) + finger_servos(name) for name in places))


def four_bar_gripper():
    """Parallelograms with 60 mm cranks that lean out by 0.8 rad when open, at 0. It points along its file's y axis.

    The pads open to 2 * 60 * sin(0.8) = 86 mm, and go 60 * (1 - cos(0.8)) = 18 mm forward as they close.
    """
    fingers, loops = "", ""
    for side, sign in (("a", 1), ("b", -1)):
        end = f"{sign * 0.043041} 0.041802 0"
        bar = f'<geom type="capsule" size="0.003" fromto="0 0 0 {end}" contype="0" conaffinity="0" mass="0.02"/>'
        hinge = f'axis="0 0 {sign}" armature="0.002" damping="0.05"'
        fingers += f"""
        <body name="crank_{side}" pos="{sign * 0.005} 0.04 0"><joint name="crank_{side}" {hinge} range="0 0.8"/>{bar}
         <body name="pad_{side}" pos="{end}"><joint {hinge}/>
          <geom type="box" size="0.005 0.025 0.01" pos="0 0.025 0" mass="0.02"/></body></body>
        <body name="link_{side}" pos="{sign * 0.025} 0.04 0"><joint {hinge}/>{bar}</body>"""
        loops += f'<connect body1="link_{side}" body2="pad_{side}" anchor="{end}" solref="0.005 1"/>'
    palm = f'<body name="palm"><geom type="box" size="0.035 0.018 0.02" pos="0 0.018 0"/>{fingers}</body>'
    tendon = '<fixed name="both"><joint joint="crank_a" coef="0.5"/><joint joint="crank_b" coef="0.5"/></fixed>'
    return mjcf(
        palm,
        '<position tendon="both" kp="60" kv="2" ctrlrange="0 0.8" forcerange="-4 4"/>',
        f'<tendon>{tendon}</tendon><equality>{loops}<joint joint1="crank_a" joint2="crank_b"/></equality>',
    )


def _link(name, shape, mass, origin="0 0 0"):
    inertia = f'<inertia ixx="{mass / 400}" iyy="{mass / 400}" izz="{mass / 400}" ixy="0" ixz="0" iyz="0"/>'
    return f"""<link name="{name}"><inertial><origin xyz="{origin}"/><mass value="{mass}"/>{inertia}</inertial>
    <collision><origin xyz="{origin}"/><geometry>{shape}</geometry></collision></link>"""


def _joint(kind, parent, child, xyz, rest=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{child}_joint" type="{kind}">{ends}<origin xyz="{xyz}"/>{rest}</joint>'


def cart():
    """Wheels of 40 mm radius, 0.2 m apart. The right one comes first, and its axle points to the right."""
    parts = _link("body", '<box size="0.16 0.1 0.04"/>', 1.5, "-0.015 0 0.01")
    for name, sign in (("a_right", -1), ("b_left", 1)):
        axle = f'<axis xyz="0 {sign} 0"/><limit effort="2" velocity="30"/>'
        parts += _link(name, '<sphere radius="0.04"/>', 0.1)
        parts += _joint("continuous", "body", name, f"0 {sign * 0.1} 0", axle)
    parts += _link("skid", '<sphere radius="0.01"/>', 0.01) + _joint("fixed", "body", "skid", "-0.09 0 -0.03")
    return f'<robot name="cart">{parts}</robot>'


def dog():
    """Four legs, whose knees cannot be as straight as the zero pose has them."""
    parts = _link("trunk", '<box size="0.4 0.15 0.08"/>', 4)
    for number, (x, y) in enumerate([(0.17, 0.11), (0.17, -0.11), (-0.17, 0.11), (-0.17, -0.11)]):
        parent = "trunk"
        segments = (
            ("hip", f"{x} {y} 0", "1 0 0", -0.7, 0.7, '<sphere radius="0.02"/>', "0 0 0"),
            ("thigh", "0 0 0", "0 1 0", -1.0, 2.5, '<box size="0.02 0.02 0.14"/>', "0 0 -0.1"),
            ("shin", "0 0 -0.2", "0 1 0", -2.6, -0.6, '<sphere radius="0.02"/>', "0 0 -0.2"),
        )
        for part, xyz, axis, low, high, shape, origin in segments:
            limit = f'<axis xyz="{axis}"/><limit lower="{low}" upper="{high}" effort="25" velocity="20"/>'
            parts += _link(f"{part}{number}", shape, 0.3, origin)
            parts += _joint("revolute", parent, f"{part}{number}", xyz, limit)
            parent = f"{part}{number}"
    return f'<robot name="dog">{parts}</robot>'
