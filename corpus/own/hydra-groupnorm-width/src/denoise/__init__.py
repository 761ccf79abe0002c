"""Denoising of vibration traces."""
