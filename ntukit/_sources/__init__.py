"""Finding videos in zips, folders and legacy files, and reading them."""
