"""Linear discriminant analysis on a selected subset of the questions, with nested cross-validation."""
