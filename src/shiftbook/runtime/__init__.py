"""A run: its plan, its approval, applying and undoing its changes, and its ending. It needs no Prefect."""
