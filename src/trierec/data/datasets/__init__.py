"""Public data sets and the demo shop."""
