"""Getting incidents to people, and alerts and incidents to a SIEM, through outages at either end."""
