"""Derivatives, and the transforms of torch.func."""
