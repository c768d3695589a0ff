"""Where flows run: the deployments, and the local Prefect server."""
