# The example model on the clips of the mast-pre preset. Give the store with --data.path.
trainer:
  max_epochs: 12
data:
  path: ntu.zarr
  protocol: ntu60-xsub
  config: mast-pre
