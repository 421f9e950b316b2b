# The store that `make demo` leaves behind.
trainer:
  max_epochs: 4
  log_every_n_steps: 5
data:
  path: ntukit-demo/demo.zarr
  config:
    num_points: 256
