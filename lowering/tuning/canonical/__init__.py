"""Rewrites that leave one form of what can be written in many, for other rewrites to match."""
