"""What sos-ray keeps: runs and models, and their earlier formats. See docs/formats.md."""
