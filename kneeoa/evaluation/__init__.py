"""Numbers only: metrics, intervals, subgroups and paired differences."""
