# The default. What it leaves out follows from the data and the device.
model:
  backbone: {name: resnet18.tv_in1k, frozen_stages: 2}
  indicator: {threshold: 0.01}
input: {multiple: 32}
augment: {turn: auto}
train:
  optimiser: muon
  lr: 0.003
  backbone_lr_factor: 0.1
  inherited_lr_factor: 0.2
  sampling_lr_factor: 1.0
  weight_decay: 0.05
  clip: 1.0
  schedule: linear
  hold: 0.4
