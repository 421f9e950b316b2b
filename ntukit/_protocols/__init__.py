"""Which videos belong where: protocols, `.list` files and action names."""
