"""The figures. Each function draws one kind, or nothing if the study has no cells for it."""
