"""The store at rest; docs/store-format.md describes it."""
