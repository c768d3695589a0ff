"""A run and its ending: reading, approving, applying, recovery and history. It needs no Prefect."""
