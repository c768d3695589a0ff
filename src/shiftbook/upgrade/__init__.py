"""`upgrade-check` and `node-repair`: what replacing nodes would do to pods with zonal volumes."""
