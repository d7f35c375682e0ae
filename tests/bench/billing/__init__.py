"""The parts of the `bill` benchmark."""
