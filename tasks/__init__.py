"""Prefect tasks: retries, approvals and artifacts. They decide nothing."""
