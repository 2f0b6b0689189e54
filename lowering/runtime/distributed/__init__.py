"""How processes find each other, meet, and notice that one of them has failed."""
