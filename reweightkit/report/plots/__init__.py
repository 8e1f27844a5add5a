"""Figures. Only `settings` is light: import the other modules when a plot is wanted."""
