"""Long, bounded loads on loopback. Each prints its figures, and fails if a bound is broken."""
