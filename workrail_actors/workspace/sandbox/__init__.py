"""Running commands so that they reach only what the run is allowed to."""
