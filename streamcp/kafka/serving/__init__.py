"""Regions inside a request: workers publish each key's calibration, and a `Reader` answers from it."""
