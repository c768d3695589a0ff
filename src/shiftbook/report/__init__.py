"""What people and programs read: one document model, rendered for the terminal and as Markdown."""
