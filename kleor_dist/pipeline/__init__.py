"""The tasks that build and search a store, and where they run."""
