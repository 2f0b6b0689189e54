"""Exported functions: StableHLO together with the pytrees, types and derivatives around it."""
