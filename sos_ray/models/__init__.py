"""The networks that can be trained, behind the interface in `trainable`."""
