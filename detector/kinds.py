"""The kinds of finding that driftgate itself gives."""

UNUSUAL = "unusual"
"""That of the window detector."""
KINDS = ("scan", "guessing", "flood", "beacon", "long-connection", "upload", "lateral", UNUSUAL)
"""The order is stored."""
ALSO_BY = "also_by"
"""In the evidence of a window finding whose key is not the main one."""
