"""What travels on the topics, as bytes. docs/formats.md describes each message."""
