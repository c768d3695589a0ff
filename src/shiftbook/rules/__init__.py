"""The audit rules, each declared once with its id, explanation and fix. Pure."""
