"""What is stored: packed records, and the named, versioned sections of a snapshot."""
