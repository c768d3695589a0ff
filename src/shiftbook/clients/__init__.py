"""The only code that calls AWS or Kubernetes, and the only code that knows their errors."""
