"""Snapshot and settings in, changes out. Pure."""
