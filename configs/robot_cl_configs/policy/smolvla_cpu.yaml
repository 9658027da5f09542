# @package _global_
# This SmolVLA is small enough to train on two CPU cores. It has a narrow action expert with new
# weights, and only the first layers of a pretrained backbone.
defaults:
  - lerobot

policy:
  type: smolvla
  vision_layers: 2  # Later layers hold less information about the positions of objects.
  image_size: 128
  relative_actions: true
  horizon_s: 0.4
  replan_s: 0.2
  config:
    vlm_model_name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
    load_vlm_weights: true
    resize_imgs_with_padding: [128, 128]
    num_vlm_layers: 4
    expert_width_multiplier: 0.25
    train_state_proj: false
    num_steps: 2

train:
  steps: 800
  batch_size: 128
  max_frames: 6000
  precision: fp32
  checkpoint_s: 30

recipe:
  optimizer: soap
  learning_rate: 0.003
  weight_decay: 0.01
  clip: 1
