"""How labels scatter around a network's output."""
