"""Starts for Gaussian mixtures on many columns, from models far cheaper than their own."""
