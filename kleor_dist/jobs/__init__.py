"""Whole jobs: starting a cluster, and taking files of queries to a file of results."""
