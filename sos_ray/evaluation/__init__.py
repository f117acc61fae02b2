"""How good masks are: the pseudo-label score, and open-world AP and AR."""
