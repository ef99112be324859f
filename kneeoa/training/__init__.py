"""The Lightning parts. Each takes plain arguments."""
