"""Pages, tables and plots for people."""
