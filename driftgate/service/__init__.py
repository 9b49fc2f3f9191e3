"""All the parts as one service, from one file."""
