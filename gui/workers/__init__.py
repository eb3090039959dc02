"""The request loops of the simulation and analysis processes."""
