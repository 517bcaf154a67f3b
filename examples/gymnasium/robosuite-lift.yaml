# pip install robosuite gymnasium mujoco==3.3.7, in the interpreter that $ROBOSUITE_PYTHON names. Then:
#   embodied-evals run robosuite-lift.yaml --policy scripted.py:lift
scene:
  gymnasium:
    env: robosuite_env.py:Robosuite
    args: {env_name: Lift, robots: Panda, horizon: 100}
    python: $ROBOSUITE_PYTHON
    names: {cube_main: cube}
instruction: Lift the cube.
goal: signal("success") > 0.5
hold: 0.5
safety:
  - gentle: force(robot, table) < 50
