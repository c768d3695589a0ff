"""A copy of the user's own cluster: `original` reads it, `sanitize` edits each object, and `rebuild` loads them."""
