"""The forecast of load against the real HorizontalPodAutoscaler (HPA) controller."""
