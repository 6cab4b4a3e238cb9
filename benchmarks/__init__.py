"""A regular package, or the one of this name that pysbd installs would hide it."""
