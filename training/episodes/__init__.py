"""Training in episodes, so that a network takes all that it knows of a sensor from its BatchNorm statistics."""
