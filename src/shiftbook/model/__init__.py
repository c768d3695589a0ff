"""The snapshot's types. Pure: no I/O."""
