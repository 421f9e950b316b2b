"""What the commands do: build, verify, export, show, bench and demo."""
