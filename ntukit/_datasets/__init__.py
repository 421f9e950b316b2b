"""What a dataset is: its video table, its class names and its protocols."""
