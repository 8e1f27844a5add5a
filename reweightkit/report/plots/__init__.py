"""Figures. Only `settings` and `page` are light: import the rest when a plot is wanted."""
