"""Audio: recordings, and padded batches of their waveforms."""
