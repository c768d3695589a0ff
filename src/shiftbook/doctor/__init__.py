"""`doctor`: whether this machine could do a role's work now. It only reads, and needs no Prefect."""
