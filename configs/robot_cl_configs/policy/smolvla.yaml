# @package _global_
defaults:
  - lerobot

policy:
  type: smolvla
  checkpoint: lerobot/smolvla_base

train:
  batch_size: 64
