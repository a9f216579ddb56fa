"""What happens live: the engine, its adapters and its drivers."""
