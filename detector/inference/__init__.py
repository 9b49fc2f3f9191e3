"""Networks made quick to run, with the same results. docs/performance.md says what each step is worth."""
