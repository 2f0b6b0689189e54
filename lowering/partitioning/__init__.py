"""What a tape says about its mesh and its shardings, and what each device runs of it."""
