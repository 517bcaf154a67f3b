# pip install gymnasium-robotics mujoco==3.3.7, in the interpreter that $FETCH_PYTHON names. Then:
#   embodied-evals run fetch-pick.yaml --policy scripted.py:fetch
scene:
  gymnasium:
    env: gymnasium_robotics:FetchPickAndPlace-v4
    python: $FETCH_PYTHON
    names: {object0: cube, table0: table}
    places: {goal: desired_goal}
  robot:
    tool: robot0_grip
    gripper:
      joints: [robot0_r_gripper_finger_joint, robot0_l_gripper_finger_joint]
      closed: [0, 0]
      open: [0.05, 0.05]
      fingers: [robot0_r_gripper_finger_link, robot0_l_gripper_finger_link]
  zones:
    goal: {sphere: 0.05, color: green}
instruction: Bring the cube to the goal.
goal: inside(cube, goal)
hold: 0.2
safety:
  - kept: never(dropped(cube))
  - gentle: impact_speed(robot, table) < 0.5
