"""Pictures of a video and one of its clips. They need the plot extra."""
