"""`watch`: reacts to shifts that others start, and warns before the shift of an incident expires."""
