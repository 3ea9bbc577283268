"""Asking: from queries to answers, and from rows to cases."""
