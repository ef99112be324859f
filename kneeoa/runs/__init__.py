"""A config or a request to a finished folder."""
