"""Changing a trained model: live events, the nightly update and catalogue changes."""
