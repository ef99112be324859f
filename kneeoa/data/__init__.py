"""Labels: from folders and tables to a checked data set."""
