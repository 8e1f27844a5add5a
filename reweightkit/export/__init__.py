"""A saved model as one C++17 header: the support code in cpp/, its numbers and its expressions."""
