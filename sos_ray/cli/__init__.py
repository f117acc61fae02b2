"""The `sos-ray` command: each subcommand parses, calls one stage, and prints."""
