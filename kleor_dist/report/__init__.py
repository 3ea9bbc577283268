"""Plain arrays in; tables and figures out."""
