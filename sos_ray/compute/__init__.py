"""What the code that runs on torch shares: devices, tensors and enlarging."""
