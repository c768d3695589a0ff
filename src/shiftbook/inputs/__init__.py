"""Files, folders, manifests, baselines and plans for node groups, read into the model."""
