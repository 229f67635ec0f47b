"""`check`: finds leaks, drift and other faults in records whose bytes are sound."""
