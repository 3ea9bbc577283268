"""Whole jobs: job files, the clusters that they run on, and files of queries."""
