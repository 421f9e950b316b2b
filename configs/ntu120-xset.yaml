# The ntu120-xset protocol with the default clips. Give the store with --data.path.
trainer:
  max_epochs: 12
data:
  path: ntu.zarr
  protocol: ntu120-xset
