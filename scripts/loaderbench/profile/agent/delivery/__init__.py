"""Evidence for the checks of delivery: which samples come, in which order, and with which random numbers."""
