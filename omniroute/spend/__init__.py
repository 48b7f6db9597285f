"""What requests cost: prices and usage."""
