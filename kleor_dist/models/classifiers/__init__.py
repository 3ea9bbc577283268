"""A table's own classifier, which gives the classes while the distance stays on the columns."""
