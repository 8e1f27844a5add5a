"""A working example: sample data and the jobs that use it."""
