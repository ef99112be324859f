"""A file to framed knees. Nothing here knows a label."""
