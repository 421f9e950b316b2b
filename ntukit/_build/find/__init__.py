"""Finding videos in zips, folders and stores, by their names or by a table."""
