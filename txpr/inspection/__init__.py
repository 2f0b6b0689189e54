"""Questions about a tape: what it costs, how it differs from another, where its numbers go wrong.

Only the command line and the profiler ask them, so nothing else loads this package.
"""
