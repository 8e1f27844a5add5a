"""Learners and their calibration."""
