"""Text for people: reading the files that they save, and showing them what a tool wrote."""
