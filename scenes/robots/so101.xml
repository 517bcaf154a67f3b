<!--
  The SO-101 follower arm, in primitive shapes.
  Joint frames, ranges and masses: the figures of TheRobotStudio's published description, with zero in mid-range.
  The torque limit is the STS3215 servo's stall torque at 12 V. Inertias, shapes and servo gains are this project's own.
-->
<mujoco model="so101">
  <compiler angle="degree"/>
  <default>
    <geom type="box" rgba="0.98 0.8 0.15 1" solref="0.005 1" solimp="0.95 0.99 0.001"/>
    <joint axis="0 1 0" damping="0.3" armature="0.028" actuatorfrcrange="-2.94 2.94"/>
    <default class="servo"><geom rgba="0.12 0.12 0.13 1"/></default>
    <position kp="90" kv="3"/>
  </default>

  <!-- Every frame is parallel to the base's while the joints are at zero. -->
  <worldbody>
    <body name="base_link">
      <inertial mass="0.147" pos="0.0137 0 0.0335" diaginertia="1.15e-4 1.36e-4 1.3e-4"/>
      <geom size="0.044 0.055 0.008" pos="0.02 0 0.008"/>
      <geom size="0.024 0.02 0.026" pos="0.002 0 0.04"/>
      <body name="shoulder_link" pos="0.03884 0 0.0624">
        <inertial mass="0.1" pos="0.0308 0 0.0253" diaginertia="8.4e-5 8.1e-5 2.4e-5"/>
        <joint name="shoulder_pan" axis="0 0 -1" range="-110 110"/>
        <geom size="0.028 0.022 0.026" pos="0.018 0 -0.012"/>
        <geom class="servo" size="0.013 0.018 0.024" pos="0.0304 0 0.042"/>
        <body name="upper_arm_link" pos="0.0304 0 0.0542">
          <inertial mass="0.103" pos="0.0084 0 0.0898" diaginertia="1.47e-4 1.42e-4 4.1e-5"/>
          <joint name="shoulder_lift" range="-100 100"/>
          <geom size="0.011 0.03 0.055" pos="0 0 0.045"/>
          <geom class="servo" size="0.024 0.018 0.013" pos="0.0155 0 0.1126"/>
          <body name="lower_arm_link" pos="0.028 0 0.11257">
            <inertial mass="0.104" pos="0.098 0 0.0032" diaginertia="2.9e-5 1.45e-4 1.6e-4"/>
            <joint name="elbow_flex" range="-96.83 96.83"/>
            <geom size="0.053 0.028 0.011" pos="0.045 0 0"/>
            <geom class="servo" size="0.024 0.018 0.013" pos="0.1224 0 0.0052"/>
            <body name="wrist_link" pos="0.1349 0 0.0052">
              <inertial mass="0.079" pos="0.0386 0 0.005" diaginertia="2.5e-5 2.1e-5 3.7e-5"/>
              <joint name="wrist_flex" range="-95 95"/>
              <geom size="0.02 0.028 0.012" pos="0.01 0 0"/>
              <geom class="servo" size="0.016 0.02 0.014" pos="0.043 0 0"/>
              <body name="gripper_link" pos="0.0611 -0.00018 0" euler="-2.789 0 0">
                <inertial mass="0.087" pos="0.0252 0 0" diaginertia="3.5e-5 2.8e-5 4.3e-5"/>
                <joint name="wrist_roll" axis="-1 0 0" range="-157.21 162.79"/>
                <geom size="0.019 0.022 0.026" pos="0.021 0 0.002"/>
                <geom size="0.032 0.007 0.005" pos="0.072 0 -0.0129"/>
                <site name="tool" pos="0.09813 0.0002 -0.0079" euler="0 90 0" group="4"/>
                <body name="moving_jaw_link" pos="0.0234 0 0.0202">
                  <inertial mass="0.012" pos="0.03 0 -0.0016" diaginertia="1.9e-6 5.3e-6 6.6e-6"/>
                  <joint name="gripper" axis="0 -1 0" range="-10 100" actuatorfrcrange="-1 1"/>
                  <geom size="0.038 0.007 0.004" pos="0.044 0 -0.009"/>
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
  </contact>

  <actuator>
    <position joint="shoulder_pan"/>
    <position joint="shoulder_lift"/>
    <position joint="elbow_flex"/>
    <position joint="wrist_flex"/>
    <position joint="wrist_roll"/>
    <position joint="gripper"/>
  </actuator>
</mujoco>
