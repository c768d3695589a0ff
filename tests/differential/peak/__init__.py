"""`--peak` against a sandbox that has really grown to that size."""
