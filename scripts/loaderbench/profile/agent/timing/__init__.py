"""Dividing a batch's time among its stages, samples and lines."""
