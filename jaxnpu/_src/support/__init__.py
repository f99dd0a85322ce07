"""What each chip accepts: a table derived from upstream's source, facts read in it, and their look-up."""
