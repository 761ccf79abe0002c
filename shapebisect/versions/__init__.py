"""Runs a repro on other interpreters and other releases of torch."""
