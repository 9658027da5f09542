instruction: put the granite block in the bowl
scene: realistic_0
goal:
  - inside: [granite_block, bowl]
