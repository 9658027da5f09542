instruction: put the striped spool in the tray
scene: realistic_0
goal:
  - inside: [striped_spool, tray]
