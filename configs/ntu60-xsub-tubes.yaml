# The transformer over tubes on NTU60. These settings are not tuned. Give the store with --data.path.
trainer:
  max_epochs: 20
model:
  network: tubes
  width: 128
  depth: 4
  learning_rate: 0.001
  label_smoothing: 0.1
data:
  path: ntu.zarr
  protocol: ntu60-xsub
  config:
    frames_per_clip: 24
    clips_per_video: 4
    short_videos: repeat_last
    camera: kinect
    remove_floor: true
    level: true
    max_yaw_rad: 0.3
    tubes:
      anchors: 64
      neighbours: 32
      radius: 0.1
