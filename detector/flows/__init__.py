"""What a flow is, and how it travels."""
