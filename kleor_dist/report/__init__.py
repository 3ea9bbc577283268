"""Plain arrays in; tables, sentences, figures and pages out."""
