<!--
  Universal Robots UR5e with a plain parallel gripper, in primitive shapes.
  Lengths, masses, ranges and torque limits: the maker's published Denavit-Hartenberg table and joint limits.
  Inertias are those of even solids. Shapes, rotor inertias, servo gains and the gripper are this project's own.
  The maker's base frame is turned by -90 degrees, so that the home pose faces along x.
-->
<mujoco model="ur5e">
  <compiler angle="degree"/>
  <default>
    <geom type="capsule" rgba="0.78 0.79 0.8 1" solref="0.005 1" solimp="0.95 0.99 0.001"/>
    <joint range="-360 360" damping="0.5" armature="0.2" actuatorfrcrange="-28 28" actuatorgravcomp="true"/>
    <default class="large"><joint armature="0.8" actuatorfrcrange="-150 150"/></default>
    <default class="housing"><geom rgba="0.3 0.31 0.33 1"/></default>
    <default class="cap"><geom type="sphere" contype="0" conaffinity="0" group="1" rgba="0.49 0.68 0.82 1"/></default>
    <default class="finger">
      <joint type="slide" axis="0 1 0" range="0 0.0425" armature="0.3" damping="5" actuatorfrcrange="-40 40"/>
      <geom type="box" rgba="0.16 0.16 0.18 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base_link" euler="0 0 -90">
      <inertial mass="4" pos="0 0 0.04" diaginertia="0.008 0.008 0.011"/>
      <geom type="cylinder" class="housing" size="0.075" fromto="0 0 0 0 0 0.09"/>
      <body name="shoulder_link" gravcomp="1">
        <inertial mass="3.761" pos="0 -0.00193 0.13689" diaginertia="0.0105 0.0105 0.0068"/>
        <joint name="shoulder_pan_joint" class="large"/>
        <geom class="housing" size="0.06" fromto="0 0 0.12 0 0 0.175"/>
        <geom class="cap" size="0.054" pos="0 0 0.19"/>
        <body name="upper_arm_link" pos="0 0 0.1625" euler="90 0 0" gravcomp="1">
          <inertial mass="8.058" pos="-0.2125 0 0.11336" diaginertia="0.0145 0.1286 0.1286"/>
          <joint name="shoulder_lift_joint" class="large"/>
          <geom class="housing" size="0.06" fromto="0 0 0.07 0 0 0.15"/>
          <geom size="0.048" fromto="0 0 0.138 -0.425 0 0.138"/>
          <geom class="housing" size="0.058" fromto="-0.425 0 0.09 -0.425 0 0.15"/>
          <geom class="cap" size="0.054" pos="0 0 0.165"/>
          <geom class="cap" size="0.052" pos="-0.425 0 0.165"/>
          <body name="forearm_link" pos="-0.425 0 0" gravcomp="1">
            <inertial mass="2.846" pos="-0.2422 0 0.0265" diaginertia="0.0051 0.039 0.039"/>
            <joint name="elbow_joint" class="large" range="-180 180"/>
            <geom class="housing" size="0.05" fromto="0 0 0.007 0 0 0.05"/>
            <geom size="0.037" fromto="0 0 0.007 -0.3922 0 0.007"/>
            <geom class="housing" size="0.039" fromto="-0.3922 0 -0.005 -0.3922 0 0.05"/>
            <geom class="cap" size="0.035" pos="-0.3922 0 -0.015"/>
            <body name="wrist_1_link" pos="-0.3922 0 0" gravcomp="1">
              <inertial mass="1.37" pos="0 -0.01634 0.1315" diaginertia="0.0024 0.0011 0.0024"/>
              <joint name="wrist_1_joint"/>
              <geom class="housing" size="0.039" fromto="0 0.015 0.1333 0 -0.03 0.1333"/>
              <geom class="cap" size="0.035" pos="0 0.025 0.1333"/>
              <body name="wrist_2_link" pos="0 0 0.1333" euler="90 0 0" gravcomp="1">
                <inertial mass="1.3" pos="0 0.01634 0.0979" diaginertia="0.0022 0.001 0.0022"/>
                <joint name="wrist_2_joint"/>
                <geom class="housing" size="0.039" fromto="0 -0.015 0.0997 0 0.03 0.0997"/>
                <geom class="cap" size="0.035" pos="0 -0.025 0.0997"/>
                <body name="wrist_3_link" pos="0 0 0.0997" euler="-90 0 0" gravcomp="1">
                  <inertial mass="0.365" pos="0 0 0.09844" diaginertia="0.0002 0.0002 0.00027"/>
                  <joint name="wrist_3_joint"/>
                  <geom type="cylinder" size="0.038" fromto="0 0 0.055 0 0 0.0996"/>
                  <site name="flange" pos="0 0 0.0996" group="4"/>
                  <body name="hand" pos="0 0 0.0996" gravcomp="1">
                    <inertial mass="0.85" pos="0 0 0.04" diaginertia="0.0015 0.0008 0.0013"/>
                    <geom type="box" class="housing" size="0.03 0.06 0.038" pos="0 0 0.038"/>
                    <site name="tool" pos="0 0 0.135" group="4"/>
                    <body name="left_finger" pos="0 0 0.076" gravcomp="1" childclass="finger">
                      <inertial mass="0.03" pos="0 0.006 0.035" diaginertia="1.3e-5 1.3e-5 2e-6"/>
                      <joint name="left_finger_joint"/>
                      <geom size="0.011 0.005 0.036" pos="0 0.005 0.036"/>
                    </body>
                    <body name="right_finger" pos="0 0 0.076" euler="0 0 180" gravcomp="1" childclass="finger">
                      <inertial mass="0.03" pos="0 0.006 0.035" diaginertia="1.3e-5 1.3e-5 2e-6"/>
                      <joint name="right_finger_joint"/>
                      <geom size="0.011 0.005 0.036" pos="0 0.005 0.036"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="base_link" body2="shoulder_link"/>
    <exclude body1="base_link" body2="upper_arm_link"/>
    <exclude body1="wrist_1_link" body2="wrist_3_link"/>
    <exclude body1="left_finger" body2="right_finger"/>
  </contact>

  <equality>
    <joint joint1="left_finger_joint" joint2="right_finger_joint" solref="0.005 1" solimp="0.95 0.99 0.001"/>
  </equality>

  <actuator>
    <position joint="shoulder_pan_joint" kp="5000" kv="260"/>
    <position joint="shoulder_lift_joint" kp="5000" kv="280"/>
    <position joint="elbow_joint" kp="4000" kv="180"/>
    <position joint="wrist_1_joint" kp="1000" kv="35"/>
    <position joint="wrist_2_joint" kp="1000" kv="35"/>
    <position joint="wrist_3_joint" kp="800" kv="25"/>
    <position joint="left_finger_joint" kp="3000" kv="60"/>
    <position joint="right_finger_joint" kp="3000" kv="60"/>
  </actuator>
</mujoco>
