"""Logging, retries and task ownership, for every layer."""
