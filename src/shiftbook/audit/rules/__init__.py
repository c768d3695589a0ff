"""The audit rules. Each is declared once, with its id, its explanation and its fix."""
