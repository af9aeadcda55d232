"""The stored log: its Parquet tables, its state and its writer lease."""
