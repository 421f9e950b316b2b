# The transformer over tubes on MSR-Action3D. Give the store with --data.path.
trainer:
  max_epochs: 12
model:
  network: tubes
  learning_rate: 0.003
  label_smoothing: 0.1
data:
  path: msr.zarr
  protocol: msr-xsub
  drop_last: true
  config:
    num_points: 1024
    clips_per_video: 8
    scale_range: [0.85, 1.15]
    max_yaw_rad: 0.3
    max_pitch_rad: 0.1
    tubes:
      anchors: 32
      neighbours: 12
      radius: 0.12
