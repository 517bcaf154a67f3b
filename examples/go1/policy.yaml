# The joystick policy that MuJoCo Playground trained for the Unitree Go1. Put go1_policy.onnx beside this file.
policy: onnx:go1_policy.onnx
inputs:
  obs:
    - local_linvel
    - gyro
    - {key: base_quat, convert: down}
    - {key: joint_pos, offset: -home}
    - joint_vel
    - {previous: output}
    - {value: [1, 0, 0]}  # forward speed, sideways speed, turn rate
output: {scale: 0.5, offset: home}
