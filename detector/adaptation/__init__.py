"""What each sensor learns from its own stream: BatchNorm statistics, a novelty baseline and thresholds."""
