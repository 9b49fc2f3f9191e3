"""What all behaviour rules share: sightings, habits, state, limits and reporting."""
