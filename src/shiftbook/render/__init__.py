"""One document model, and its renderers for the terminal, Markdown, HTML, JUnit and YAML."""
