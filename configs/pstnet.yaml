# The example model on the clips of the pstnet preset. Give the store with --data.path.
trainer:
  max_epochs: 12
data:
  path: ntu.zarr
  protocol: ntu60-xsub
  config:  # Written out, so that a flag such as --data.config.num_points changes only one field.
    normalize: none
