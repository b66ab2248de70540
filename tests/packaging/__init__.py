"""The build, the public names, the source layout and the docs."""
