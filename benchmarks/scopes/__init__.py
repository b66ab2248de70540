"""Which scope of the device headers is fastest at which size."""
