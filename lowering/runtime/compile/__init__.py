"""From StableHLO text to an executable, through the disk cache."""
