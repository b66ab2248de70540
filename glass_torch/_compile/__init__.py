"""What ``torch.compile`` needs. Only ``patches`` is imported before Dynamo or Inductor is."""
