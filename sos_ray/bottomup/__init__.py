"""The public home of the bottom-up refinement."""
