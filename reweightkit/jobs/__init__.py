"""A module per command: the only place where files meet mathematics."""
