# Pushes from any side, at any moment of the gait, for: embodied-evals stress shove.yaml --policy policy.yaml
scene:
  robot: {model: scene.xml}
instruction: Walk forwards.
control: {action: joint_position, rate: 50, interpolate: false}
time_limit: 3
hold: 0
pushes:
  ahead: {on: trunk, at: 1.5, duration: 0.2, force: [1, 0, 0], scale: 0}
  aside: {on: trunk, at: 1.5, duration: 0.2, force: [0, 1, 0], scale: 0}
vary:
  ahead.scale: {uniform: [-200, 200]}  # newtons
  aside.scale: {uniform: [-200, 200]}
  aside.at: {uniform: [1.3, 1.7]}
  floor.friction: {uniform: [0.4, 1.0]}
goal: x(trunk) > 1
safety:
  - upright: tilt(trunk) < deg(45)
