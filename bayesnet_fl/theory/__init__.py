"""What each theory predicts for a network."""
