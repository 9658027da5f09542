_target_: robot_cl_policies.SmallPolicy
image_size: 64
crop: 1.0
channels: 32
keypoints: 16
width: 192
horizon_s: 0.8
replan_s: 0.2
