"""Window methods and their parts."""
