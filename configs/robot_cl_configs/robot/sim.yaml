_target_: robot_cl_sim.SimRobot
arm: so101  # This is so101, or the path of your own arm's MJCF file.
cameras: null  # With null, the front camera and all of the arm's own cameras are rendered.
height: 64
width: 64
rate_hz: 10
# The speed limit of the revolute joints, in rad/s. With null, it comes from the arm's model.
max_speed: null
latency_s: 0
shadows: false
randomize:
  textures: false
  lights: 0
  camera_m: 0
  camera_rad: 0
  gains: 0
  latency_s: 0
