# Put MuJoCo Playground's Go1 scene beside this file, as scene.xml.
scene:
  robot: {model: scene.xml}
instruction: Walk forwards.
control: {action: joint_position, rate: 50, interpolate: false}
time_limit: 5
hold: 0
pushes:
  shove: {on: trunk, at: 2, duration: 0.2, force: [0, 1, 0], scale: 0}
vary:
  shove.scale: {grid: [0, 200, 300]}  # newtons
goal: x(trunk) > 3
safety:
  - upright: tilt(trunk) < deg(45)
