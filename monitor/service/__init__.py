"""A live monitor on a Kafka topic, as one member of a consumer group."""
