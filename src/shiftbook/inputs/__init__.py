"""Files, folders, manifests and eksctl's ClusterConfig, read into a snapshot."""
