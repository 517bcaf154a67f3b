description: SO-101, a small five-joint arm with one moving jaw
model: so101.xml
tool: tool
home: [0, deg(-15), deg(20), deg(85), 0]
# The STS3215 servo turns 60 degrees in 0.222 s with no load, at 12 V.
max_speed: 4.7
gripper:
  joints: gripper
  closed: deg(-10)
  open: deg(50)
  fingers: [gripper_link, moving_jaw_link]
aliases:
  shoulder_pan: main_shoulder_pan
  shoulder_lift: main_shoulder_lift
  elbow_flex: main_elbow_flex
  wrist_flex: main_wrist_flex
  wrist_roll: main_wrist_roll
  gripper: main_gripper
