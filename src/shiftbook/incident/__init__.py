"""`incident start`, `extend`, `fence` and `end`. Keep this file empty: an outage waits for every import."""
