"""What people read: terminal tables and reports."""
