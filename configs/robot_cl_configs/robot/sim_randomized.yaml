defaults:
  - sim

randomize:
  textures: true
  lights: 0.4
  camera_m: 0.02
  camera_rad: 0.04
  gains: 0.3
  latency_s: 0.05
