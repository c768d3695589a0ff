"""Reads how busy the workloads are, today and at the peak, for the commands that forecast."""
