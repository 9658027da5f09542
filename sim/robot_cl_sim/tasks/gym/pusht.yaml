instruction: Push the T-shaped block onto the T-shaped target.
environment: gym_pusht/PushT-v0
time_limit_s: 30
