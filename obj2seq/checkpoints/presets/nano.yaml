# Sized for the drawn scenes. It downloads nothing.
extends: small
model:
  width: 64
  feedforward: 128
  prompts: random
  backbone:
    kind: timm
    name: resnet10t
    options: {stem_width: 16, channels: [32, 64, 96, 128]}
    pretrained: false
    frozen_stages: 0
  decoder: {queries: 10}
input: {size: 128}
augment: {mosaic: 0.0, scale: [0.9, 1.15], translate: 0.05, colour: 0.0, turn: false}
train: {lr: 0.006, backbone_lr_factor: 1.0, batch_size: 16}
