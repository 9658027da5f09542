instruction: push the orange puck into the purple zone
time_limit_s: 12
objects:
  puck: {shape: cylinder, size: 0.045, height: 0.02, mass: 0.03, color: orange, x: [0.19, 0.24], y: [0.0, 0.08]}
  purple_zone: {shape: zone, size: 0.07, color: purple, x: [0.18, 0.24], y: [-0.12, -0.08]}
goal:
  - inside: [puck, purple_zone]
avoid:
  - grasped: puck
