"""From files to records to pixels."""
