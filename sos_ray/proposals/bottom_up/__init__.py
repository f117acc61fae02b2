"""Bottom-up segmentation (Dille et al., 2024): losses, mean shift and refinement."""
