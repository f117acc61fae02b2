"""Which masks become annotations: ranking, overlaps and clean-up. It needs no torch."""
