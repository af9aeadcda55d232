"""Read-only uses of a log: queries, exports, cohort statistics and agreement with weighed records."""
