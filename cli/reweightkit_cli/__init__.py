"""The command line: parse, call one job, render, map errors to exit codes."""
