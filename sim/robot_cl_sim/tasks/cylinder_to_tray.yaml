instruction: put the orange cylinder in the tray
time_limit_s: 10
objects:
  cylinder: {shape: cylinder, size: 0.026, height: 0.03, color: orange, x: [0.17, 0.265], y: [-0.11, 0.03]}
  blue_cube: {shape: cube, size: 0.025, color: blue, x: [0.17, 0.265], y: [-0.11, 0.03]}
  tray: {shape: tray, size: 0.09, color: cyan, x: [0.15, 0.2], y: [0.12, 0.16], yaw: [-0.5, 0.5]}
goal:
  - inside: [cylinder, tray]
