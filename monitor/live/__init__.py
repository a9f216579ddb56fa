"""An engine that keeps running, with its storage, searches and metrics. It knows nothing of Kafka."""
