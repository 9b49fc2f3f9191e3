"""Measurements behind docs/performance.md and docs/adaptation.md. Run each as `python -m benchmarks.NAME`."""
