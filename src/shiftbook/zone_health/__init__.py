"""Reads the evidence on each zone, decides whether the zone is healthy, and says what is down now."""
