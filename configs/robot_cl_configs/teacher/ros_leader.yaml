_target_: robot_cl_hardware.RosLeader
topic: leader/joint_states
joints: {}  # By name: source, unit, sign, offset.
qos: auto
connect_s: 5
