"""Networks made quick to run, with the same results. docs/performance.md has the figures."""
