"""The routes. Each hands its payload to one task, or reads the store."""
