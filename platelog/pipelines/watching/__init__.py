"""Continuous ingestion: the sources of change events, a watcher for one machine, and the unbounded graph."""
