_target_: robot_cl_sim.SimRobot
arm: so101  # Or the path of an MJCF file.
cameras: null  # The front camera and all of the arm's own.
height: 64
width: 64
rate_hz: 10
max_speed: null  # rad/s. The arm's own.
latency_s: 0
shadows: false
randomize:
  textures: false
  lights: 0
  camera_m: 0
  camera_rad: 0
  gains: 0
  latency_s: 0
