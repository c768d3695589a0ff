"""The runbooks as Prefect flows, one to a file. The flows and their parameters are public."""
