"""`init`, `onboard` and `offboard`: setting a cluster up for ARC zonal shift, and undoing that."""
