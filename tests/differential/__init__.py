"""Random small clusters, judged by the real scheduler and compared with the forecast."""
