"""What Kubernetes and Karpenter would do if a zone were lost. Pure. docs/forecast.md gives the model."""
