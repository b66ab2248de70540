"""Values, layouts, errors and limits of the operators."""
