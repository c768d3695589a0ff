"""The drill: its runbook, its shift, its exercises, and following a shift that someone else started."""
