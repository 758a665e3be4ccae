"""Imports that will not resolve, and why."""
