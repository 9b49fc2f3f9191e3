"""Lists of addresses, networks and domains that are known to be hostile."""
