"""The incident runbook, its hold, and `watch`. It needs no Prefect, and `shift` imports little."""
