"""Reading what XLA made of a program, and relating it to the user's mesh and source lines."""
