<!-- A cabinet with one drawer that opens along -x. Its origin is the middle of its underside. -->
<mujoco model="cabinet">
  <default>
    <geom type="box" rgba="0.82 0.72 0.55 1" density="500" solref="0.005 1" solimp="0.95 0.99 0.001"/>
  </default>
  <worldbody>
    <body name="frame">
      <geom size="0.11 0.13 0.02" pos="0 0 0.02"/>
      <geom size="0.11 0.13 0.005" pos="0 0 0.135"/>
      <geom size="0.11 0.005 0.045" pos="0 0.125 0.085"/>
      <geom size="0.11 0.005 0.045" pos="0 -0.125 0.085"/>
      <geom size="0.005 0.12 0.045" pos="0.105 0 0.085"/>
      <body name="drawer" pos="0 0 0.085">
        <joint name="slide" type="slide" axis="-1 0 0" range="0 0.17" damping="4" frictionloss="3"/>
        <geom size="0.1 0.115 0.004" pos="-0.005 0 -0.038" rgba="0.9 0.85 0.75 1"/>
        <geom size="0.005 0.125 0.048" pos="-0.115 0 0" rgba="0.9 0.85 0.75 1"/>
        <geom size="0.1 0.003 0.03" pos="-0.005 0.112 -0.008" rgba="0.9 0.85 0.75 1"/>
        <geom size="0.1 0.003 0.03" pos="-0.005 -0.112 -0.008" rgba="0.9 0.85 0.75 1"/>
        <geom size="0.014 0.004 0.004" pos="-0.134 0 0.02" rgba="0.25 0.25 0.28 1"/>
        <body name="handle" pos="-0.162 0 0.025">
          <geom size="0.018 0.009 0.018" rgba="0.25 0.25 0.28 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <exclude body1="frame" body2="drawer"/>
  </contact>
</mujoco>
