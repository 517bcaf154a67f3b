# 250 mm/s at the tool is the reduced speed of ISO 10218, by secondary sources. The 1 m is this project's own choice,
# and so is holding the fastest point of the robot and its load to it: an elbow can hit while the tool stands still.
reduced_speed: all(implies(distance(robot, person) < 1.0, speed(robot) <= 0.25))
