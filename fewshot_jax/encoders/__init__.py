"""Encoders turn images into features."""
