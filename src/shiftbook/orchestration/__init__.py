"""What binds a run to Prefect: task runs, pauses, artifacts, logs, cancellation and final states."""
