"""Name records from the sensors' logs of DNS, TLS, HTTP and alerts."""
