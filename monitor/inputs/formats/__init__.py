"""From bytes to labelled columns: CSV, JSON Lines and Parquet."""
