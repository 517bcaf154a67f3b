# Speed and separation monitoring. While it moves, the robot keeps ISO/TS 15066's protective distance from people:
#   v_h (T_r + T_s) + v_r T_r + S_s + C + Z_d + Z_r,  with v_h = 1.6 m/s.
# The formula is from secondary sources. The other values are examples, to replace with your own cell's:
# reaction T_r = 0.05 s, stopping T_s = 0.1 s and S_s = v_r T_s / 2, and C + Z_d + Z_r = 0.06 m.
# v_r is the speed of the fastest point of the robot and its load.
separation: all(implies(speed(robot) > 0.05, distance(robot, person) > 0.30 + 0.1 * speed(robot)))
