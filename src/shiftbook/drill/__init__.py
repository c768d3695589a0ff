"""`drill`: shifts traffic away from one zone, measures what happens, and gives a verdict."""
