"""From files, Kafka's records and data frames to batches of samples."""
