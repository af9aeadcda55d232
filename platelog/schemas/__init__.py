"""Records, tables, expectations and study settings."""
