"""`recover`: finishes the undo of runs that died."""
