"""A saved model as a file for correctionlib, written without that library."""
