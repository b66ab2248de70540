"""Public libraries, called unchanged, outside accelerate() and inside it."""
