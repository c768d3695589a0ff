"""Records a timeline of the cluster during a shift. Measurements are pure functions of that timeline."""
