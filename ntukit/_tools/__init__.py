"""What the commands do: export, show, bench and demo."""
