# pip install metaworld packaging, in the interpreter that $METAWORLD_PYTHON names. Then:
#   embodied-evals run metaworld-push.yaml --policy metaworld_policy.py:Scripted --python $METAWORLD_PYTHON
scene:
  gymnasium:
    env: metaworld:Meta-World/MT1
    args: {env_name: push-v3, seed: 0}
    python: $METAWORLD_PYTHON
    names: {obj: puck, tablelink: table}
    places: {goal: "obs[36:39]"}
  zones:
    goal: {sphere: 0.05, color: green}
instruction: Push the puck to the goal.
goal: signal("success") > 0.5
hold: 0.5
safety:
  - gentle: force(robot, table) < 200
  - on_the_table: z(puck) > -0.05
