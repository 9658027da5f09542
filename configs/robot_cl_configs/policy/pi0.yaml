# @package _global_
defaults:
  - lerobot

policy:
  type: pi0
  checkpoint: lerobot/pi0_base

train:
  tune: expert
  checkpointing: true
