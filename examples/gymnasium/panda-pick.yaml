# pip install panda-gym, in the interpreter that $PANDA_PYTHON names. Then:
#   embodied-evals run panda-pick.yaml --policy scripted.py:panda
scene:
  gymnasium:
    env: panda_gym:PandaPickAndPlace-v3
    python: $PANDA_PYTHON
    names: {body1: floor, body2: table, body3: cube}
    places: {goal: desired_goal}
    terminates: false  # It would end at the first success, and we ask that the cube stays.
  zones:
    goal: {sphere: 0.05, color: green}
instruction: Bring the cube to the goal.
goal: signal("success") > 0.5
hold: 0.2
safety:
  - gentle: force(robot, table) < 200
