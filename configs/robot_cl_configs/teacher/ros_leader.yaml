_target_: robot_cl_hardware.RosLeader
topic: leader/joint_states
joints: {}  # For each joint's name, you can give source, unit, sign and offset.
qos: auto
connect_s: 5
