"""The second worked analysis: a background estimate from NanoAOD."""
