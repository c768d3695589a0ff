"""Watches write a timeline; measurements are pure functions of it."""
