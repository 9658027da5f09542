instruction: put the wooden block in the bowl
time_limit_s: 25
room: {texture: planks, color: [0.72, 0.64, 0.55]}
clutter: 16
objects:  # Two of each shape, so that shape alone names none of them.
  wooden_block: {shape: cube, size: 0.027, texture: wood, color: [0.85, 0.72, 0.54], x: [0.16, 0.265], y: [-0.11, 0.11]}
  granite_block: {shape: cube, size: 0.027, texture: speckle, color: [0.72, 0.7, 0.67], x: [0.16, 0.265], y: [-0.11, 0.11]}
  striped_spool: {shape: cylinder, size: 0.027, texture: stripes, color: [0.74, 0.77, 0.78], x: [0.16, 0.265], y: [-0.11, 0.11]}
  cork: {shape: cylinder, size: 0.027, texture: cork, color: [0.76, 0.6, 0.45], x: [0.16, 0.265], y: [-0.11, 0.11]}
  bowl: {shape: bowl, size: 0.085, texture: marble, color: [0.8, 0.8, 0.75], x: [0.11, 0.21], y: [0.16, 0.2]}
  tray: {shape: tray, size: 0.08, texture: fabric, color: [0.55, 0.6, 0.52], x: [0.11, 0.21], y: [-0.2, -0.16], yaw: [-0.8, 0.8]}
goal:
  - inside: [wooden_block, bowl]
