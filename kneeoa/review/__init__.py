"""The review page, and the server behind it."""
