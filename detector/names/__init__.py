"""What DNS, TLS, HTTP and signatures say about flows, and the join that gives each flow its peer's name."""
